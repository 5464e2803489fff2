import sys

from reco.cli import main

sys.exit(main())
