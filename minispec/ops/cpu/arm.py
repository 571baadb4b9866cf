"""Whether an Arm CPU has `sdot`, which multiplies and sums four pairs of bytes in one instruction.

The features that LLVM reports for the host don't say: on Linux they leave this one out, and on macOS there are none.
It follows from the CPU's name. So LLVM is given a dot product of bytes, and we see which instruction it picks.
"""

from llvmlite import binding

DOT_PRODUCT = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @product(<16 x i8> %a, <16 x i8> %b) {
  %wide_a = sext <16 x i8> %a to <16 x i32>
  %wide_b = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %wide_a, %wide_b
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def has_sdot(triple: str, cpu: str, features: str) -> bool:
    if not triple.startswith(("aarch64", "arm64")):
        return False
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features)
    return "sdot" in machine.emit_assembly(binding.parse_assembly(DOT_PRODUCT))
