from tests.mutations.mutation import Mutation

_LANES = "tests/cores/output/test_requantiser.py::test_lanes_round_and_saturate_as_tflite_does"
_POOL = "tests/cores/output/test_pool.py::test_windows_are_reduced_as_numpy_does"
_PADDING = "tests/cores/array/test_operands.py::test_padding_is_injected_around_the_row"

MUTATIONS = [
    Mutation(
        "unsigned shift in a lane",
        "cores/output/requantiser.py",
        "sext(kept, KEPT_BITS + 7) >>",
        "kept >>",
        _LANES,
    ),
    Mutation(
        "a lane does not round",
        "cores/output/requantiser.py",
        "Cat(1, command.zero",
        "Cat(0, command.zero",
        _LANES,
    ),
    Mutation("a lane rounds once", "cores/output/requantiser.py", "[:bits] + nudge", "[:bits]", _LANES),
    Mutation(
        "the function unit's factor is unsigned",
        "cores/functions/product.py",
        "upper - high if",
        "upper + high if",
        "tests/cores/functions/test_arithmetic.py::test_products_round_as_tflite_does",
    ),
    Mutation(
        "a new sum takes what its slot held",
        "cores/output/partial_sums.py",
        "Mux(resuming, held, 0)",
        "held",
        "tests/cores/output/test_partial_sums.py::test_the_parts_of_sums_add_up_in_their_slots",
    ),
    Mutation(
        "unsigned pool compare",
        "cores/output/pool.py",
        "signed_less(old[:RESULT_BITS], value)",
        "(old[:RESULT_BITS] < value)",
        _POOL,
    ),
    Mutation("the average does not round", "cores/output/pool.py", "halves + 1", "halves", _POOL),
    Mutation(
        "padding one byte late", "cores/array/operands.py", "width - column", "width - column + 1", _PADDING
    ),
    Mutation(
        "padding one row late",
        "cores/array/window.py",
        "row >= command.height",
        "row > command.height",
        "tests/cores/array/test_window.py::test_steps_follow_the_loop_nest",
    ),
    Mutation(
        "the window reader ignores ready",
        "cores/array/window.py",
        "(last & source.ready)",
        "last",
        "tests/cores/array/test_window.py::test_steps_follow_the_loop_nest",
    ),
    Mutation(
        "the writer ignores ready",
        "cores/output/writer.py",
        "advance, fill.ready",
        "advance, 1",
        "tests/cores/output/test_writer.py::test_pieces_arrive_at_any_alignment",
    ),
    Mutation(
        "a write may spill over its region",
        "cores/output/writer.py",
        "word == final",
        "word == size",
        "tests/cores/output/test_writer.py::test_a_piece_outside_its_region_is_not_written",
    ),
    Mutation(
        "the ring takes a row too many",
        "cores/dma/bursts.py",
        "row >= limit",
        "row > limit",
        "tests/cores/dma/test_loader.py::test_a_ring_is_filled_only_as_far_as_rows_are_freed",
    ),
    Mutation(
        "the input term is left in",
        "cores/array/macs.py",
        "total - input_term",
        "total",
        "tests/cores/array/test_macs.py::test_dense_sums_equal_a_matrix_product_and_the_weight_term",
    ),
    Mutation(
        "a barrier does not wait",
        "cores/control/sequencer.py",
        "(load.barrier | ring)",
        "ring",
        "tests/cores/control/test_sequencer.py::test_commands_wait_for_what_they_depend_on_and_no_more",
    ),
    Mutation(
        "a fence overtakes its writes",
        "cores/dma/port.py",
        "write.last, drained,",
        "write.last, 1,",
        "tests/cores/dma/test_port.py::test_reads_and_writes_share_a_port_of_any_width",
    ),
]
