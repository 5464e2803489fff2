; The machine code of staging.py, in LLVM's language. It never takes Python's lock.

%Array = type {ptr, ptr, i64, ptr}  ; the target, the source, the bytes, and the counter of its group's pieces that are left
%Job = type {ptr, i64, i64, i64}  ; the arrays, the pieces in each, the pieces in all, and the pieces that are taken

declare ptr @memcpy(ptr, ptr, i64)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.usub.sat.i64(i64, i64)

; Copy past the cores' caches, from which a GPU would fetch at half the speed. The target is aligned to 16 bytes.
define internal void @copy_past_caches(ptr %target, ptr %source, i64 %bytes) {
start:
  %in_lines = and i64 %bytes, -64
  br label %check
check:
  %done = phi i64 [0, %start], [%next, %copy_line]
  %to = getelementptr i8, ptr %target, i64 %done
  %from = getelementptr i8, ptr %source, i64 %done
  %has_more = icmp ult i64 %done, %in_lines
  br i1 %has_more, label %copy_line, label %copy_rest
copy_line:
  %line = load <8 x i64>, ptr %from, align 1
  store <8 x i64> %line, ptr %to, align 16, !nontemporal !{i32 1}
  %next = add i64 %done, 64
  br label %check
copy_rest:
  %rest = sub i64 %bytes, %in_lines
  call ptr @memcpy(ptr %to, ptr %from, i64 %rest)
  fence seq_cst
  ret void
}

; Take the job's next piece, and copy it. It gives false if none was left.
define internal i1 @copy_piece(ptr %job) {
  %arrays = load ptr, ptr %job
  %per_array.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %per_array = load i64, ptr %per_array.at
  %count.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %count = load i64, ptr %count.at
  %taken.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %number = atomicrmw add ptr %taken.at, i64 1 monotonic
  %exists = icmp slt i64 %number, %count
  br i1 %exists, label %copy, label %end
copy:
  %row = udiv i64 %number, %per_array
  %array.at = getelementptr %Array, ptr %arrays, i64 %row
  %array = load %Array, ptr %array.at
  %target = extractvalue %Array %array, 0
  %source = extractvalue %Array %array, 1
  %bytes = extractvalue %Array %array, 2
  %counter = extractvalue %Array %array, 3

  ; All pieces have one length, in whole cache lines. The array's end may cut the last ones short.
  %share = udiv i64 %bytes, %per_array
  %share.less_one = or i64 %share, 63
  %length = add i64 %share.less_one, 1
  %piece = urem i64 %number, %per_array
  %first = mul i64 %piece, %length
  %left = call i64 @llvm.usub.sat.i64(i64 %bytes, i64 %first)
  %size = call i64 @llvm.umin.i64(i64 %left, i64 %length)
  %to = getelementptr i8, ptr %target, i64 %first
  %from = getelementptr i8, ptr %source, i64 %first
  call void @copy_past_caches(ptr %to, ptr %from, i64 %size)
  atomicrmw sub ptr %counter, i64 1 seq_cst
  br label %end
end:
  ret i1 %exists
}

; A lane copies until the counter is 0. At the end it may wait for the pieces that helpers have taken.
define void @copy_until(ptr %job, ptr %counter) {
  br label %check
check:
  %left = load atomic i64, ptr %counter acquire, align 8
  %complete = icmp eq i64 %left, 0
  br i1 %complete, label %end, label %copy
copy:
  call i1 @copy_piece(ptr %job)
  br label %check
end:
  ret void
}

; A helper waits for its lock, copies pieces of the job in its slot, and empties the slot. It never returns.
define void @help(ptr %slot, ptr %lock, ptr %acquire_lock) {
  br label %wait
wait:
  call i32 %acquire_lock(ptr %lock, i32 1)
  %job = load atomic ptr, ptr %slot acquire, align 8
  br label %copy
copy:
  %copied = call i1 @copy_piece(ptr %job)
  br i1 %copied, label %copy, label %done
done:
  store atomic ptr null, ptr %slot release, align 8
  br label %wait
}
