from tests.mutations.mutation import Mutation

_JOBS = "tests/soc/test_jobs.py"

MUTATIONS = [
    Mutation(
        "unsigned argmax",
        "firmware/kernels.c",
        "((const int8_t *)values)[index]",
        "((const uint8_t *)values)[index]",
        "tests/sw/lowering/test_classifiers.py::test_arg_max_is_signed_and_takes_the_first",
    ),
    Mutation(
        "the L2 cache is not flushed",
        "firmware/core.h",
        "(offset ^ CONFIG_L2_SIZE)",
        "offset",
        "tests/firmware/test_standalone.py::test_the_example_gives_tflite_micros_answers",
    ),
    Mutation(
        "a bound that wraps",
        "firmware/image.h",
        "offset <= limit && size <= limit - offset",
        "offset + size <= limit",
        "tests/firmware/test_on_the_host.py::test_an_image_that_passes_the_check_is_safe_to_run",
    ),
    Mutation(
        "another model's weights count as warm",
        "firmware/litenpu.c",
        "era += group != era_group;",
        "",
        f"{_JOBS}::test_models_in_turn_never_use_each_others_weights",
    ),
    Mutation(
        "fetched weights are not checked",
        "firmware/litenpu.c",
        "npu_data_crc_read() == data_crc",
        "(data_crc | 1)",
        f"{_JOBS}::test_damage_to_a_loaded_image_is_found_and_mended[weights]",
    ),
    Mutation(
        "the input is not checked",
        "firmware/server.c",
        "series.entry == last && series.check != job->value",
        "false",
        "tests/soc/test_link_faults.py::test_a_flipped_input_is_caught_by_its_crc",
    ),
]
