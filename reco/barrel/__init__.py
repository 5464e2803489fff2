"""The whole barrel: ITS, TPC, TRD and TOF in one chain. `chains.py` lists its processors in running order."""
