"""The GPU report's counting and its limits. Compiling for a GPU is left to `make gpu-report`."""

from benchmarks.gpu.figures import Cost, Line, op_misses, step_misses
from benchmarks.gpu.hlo import Module

PROGRAM = """
%row (p: f32[8,10], i: s32[]) -> bf16[1,10] {
  %p = f32[8,10]{1,0} parameter(0)
  %i = s32[] parameter(1)
  %part = f32[1,10]{1,0} dynamic-slice(%p, %i, %i), dynamic_slice_sizes={1,10}
  ROOT %half = bf16[1,10]{1,0} convert(%part)
}

%trip (state: (s32[], f32[8,10])) -> (s32[], f32[8,10]) {
  %state = (s32[], f32[8,10]{1,0}) parameter(0)
  %n = s32[] get-tuple-element(%state), index=0
  %x = f32[8,10]{1,0} get-tuple-element(%state), index=1
  %one = bf16[1,10]{1,0} fusion(%x, %n), kind=kLoop, calls=%row
  ROOT %next = (s32[], f32[8,10]{1,0}) tuple(%n, %x)
}

ENTRY %main (a: f32[8,10], c: pred[]) -> f32[8,8] {
  %a = f32[8,10]{1,0} parameter(0)
  %loop = (s32[], f32[8,10]{1,0}) while(%a), body=%trip, config={"known_trip_count":{"n":"8"}}
  %either = f32[] conditional(%c, %a, %a), branch_computations={%row, %row}
  ROOT %product = (f32[8,8]{1,0}, s8[4096]{0}) custom-call(%a, %a), custom_call_target="gemm"
}
"""


def test_a_loops_kernels_count_for_each_trip_and_a_slice_for_what_it_reads():
    module, trip = Module(PROGRAM), 40 + 4 + 20
    assert (module.kernels, module.waits, module.loops) == (9, 1, [(8, trip)])
    assert module.bytes == 8 * trip + 2 * 320 + 256


def test_each_limit_is_reported_once_it_is_passed():
    def line(case, *ours):
        return Line(case, "", "float32", Cost(*ours), Cost(10, 100, 100))

    assert not [*step_misses(line("vit", 10, 100, 50)), *step_misses(line("digits", 10, 100, 85))]
    assert len([*step_misses(line("vit", 11, 101, 51, 1, 1))]) == 5
    assert not [*op_misses([line("var", 12, 0, 0), line("conv2d_3x3", 20, 0, 0)])]
    assert len([*op_misses([line("var", 13, 0, 0), line("gelu", 9, 0, 0)])]) == 1
    assert len([*op_misses([line("var", 12, 0, 0), line("gelu", 11, 0, 0)])]) == 1
