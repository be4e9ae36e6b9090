"""Cycle counts on the simulated SoC: each meets its target, has not grown, and is what `estimate` says."""

from contextlib import closing

import pytest

from litenpu.analysis.estimate import estimate
from litenpu.analysis.profile import noise, profile
from litenpu.client.session import Session
from litenpu.compiler import compile_graph
from litenpu.compiler.layers import Window
from litenpu.models import read_model
from tests.kit import ROOT
from tests.kit.shared import shared_model
from tests.sw.planning.networks import Sketch, compiled, random_chain, random_network

ORIGINAL_LENET = ROOT / "examples" / "lenet5" / "original_int8.tflite"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def assert_guarded(device, image, measured, target):
    handle = device.load(image.device)
    cycles = [device.run(handle, noise(image)).cycles for _ in range(2)][1]
    print(f"\n{cycles:,} cycles warm")
    assert cycles <= target
    assert cycles <= measured + max(0.02 * measured, 200), "it has grown"
    assert estimate(image, device.board).warm == pytest.approx(cycles, rel=0.1, abs=700)


@pytest.mark.parametrize(
    ("board", "name", "measured", "most_ms"),
    [
        ("ulx3s", "kws_ref_model", 23_829, 0.23),
        ("ulx3s", "pretrainedResnet_quant", 62_970, 0.58),
        ("ulx3s", "vww_96_int8", 75_240, 0.75),
        ("ulx3s", "ad01_int8", 8_268, 0.13),
        ("ulx3s", "str_ww_ref_model", 8_031, 0.08),
        ("ulx3s", "lenet5_int8", 6_737, 0.12),
        slow("ulx3s", "mobilenet_v2_quantized_1x3x224x224", 4_963_631, 55),
        slow("ulx3s", "mobilenet_v3_large_int8", 7_112_102, 75),
        slow("ulx3s", "resnet18_int8", 14_549_930, 135),
        slow("ulx3s", "yolov8n_320_int8", 7_164_717, 80),
        slow("ecpix5", "kws_ref_model", 23_579, 0.23),
        slow("ecpix5", "pretrainedResnet_quant", 62_733, 0.58),
        slow("ecpix5", "vww_96_int8", 71_354, 0.75),
        slow("ecpix5", "ad01_int8", 4_171, 0.13),
        slow("ecpix5", "str_ww_ref_model", 7_197, 0.08),
        slow("ecpix5", "lenet5_int8", 6_593, 0.12),
        slow("ecpix5", "mobilenet_v2_quantized_1x3x224x224", 2_882_216, 26),
        slow("ecpix5", "mobilenet_v3_large_int8", 3_164_118, 30),
        slow("ecpix5", "resnet18_int8", 8_674_689, 75),
        slow("ecpix5", "yolov8n_320_int8", 5_754_857, 48),
        slow("ecpix5", "yolov3_layer1_int8", 1_538_731, 17),
        slow("colorlight-i9", "kws_ref_model", 57_447, 0.53),
        slow("colorlight-i9", "vww_96_int8", 117_818, 1.1),
        ("ulx3s", "okay_nabu", 9_891, 0.124),
        ("ulx3s", "trained_lstm_int8", 47_649, 0.533),
        ("ulx3s", "dtln_noise_suppression", 97_564, 0.888),
        ("ulx3s", "keyword_scrambled_8bit", 15_287, 0.222),
        slow("ulx3s", "crnn_gru_int8", 147_672, 1.333),
        slow("ulx3s", "keyword_transformer_int8", 485_606, 4.44),
        slow("ulx3s", "deeplab_256_int8", 3_138_494, 40),
        slow("ulx3s", "person_deeplabv3", 3_482_472, 40),
        slow("ecpix5", "okay_nabu", 6_184, 0.124),
        slow("ecpix5", "trained_lstm_int8", 45_037, 0.533),
        slow("ecpix5", "dtln_noise_suppression", 34_965, 0.888),
        slow("ecpix5", "keyword_scrambled_8bit", 9_331, 0.222),
        slow("ecpix5", "crnn_gru_int8", 50_697, 1.333),
        slow("ecpix5", "keyword_transformer_int8", 446_255, 4.44),
        slow("ecpix5", "deeplab_256_int8", 2_347_091, 22),
        slow("ecpix5", "person_deeplabv3", 1_893_519, 22),
    ],
)
def test_warm_cycles(simulators, board, name, measured, most_ms):
    graph = read_model(shared_model(f"{name}.tflite")).graph
    with closing(simulators(board).connect()) as device:
        target = most_ms * 1000 * device.board.array_mhz
        assert_guarded(device, compile_graph(graph, device.board), measured, target)


@pytest.mark.parametrize("seed", [*range(6), *map(slow, range(6, 40))])
def test_the_estimate_holds_on_networks_that_it_was_not_fitted_to(simulator, seed):
    network = random_network(seed) if seed % 2 else random_chain(seed // 2, scale=4)
    with closing(simulator.connect()) as device:
        image = compiled(network, device.board)
        handle = device.load(image.device)
        cycles = [device.run(handle, noise(image)).cycles for _ in range(2)][1]
    print(f"\n{cycles:,} cycles, estimated {estimate(image, simulator.board).warm:,}")
    assert estimate(image, simulator.board).warm == pytest.approx(cycles, rel=0.1, abs=500)


@pytest.mark.full
def test_the_original_lenet_on_four_macs(simulators):
    with closing(simulators("ulx3s", "2x2").connect()) as device:
        image = compile_graph(read_model(ORIGINAL_LENET).graph, device.board)
        assert_guarded(device, image, 104_439, 120_000)


def convolution(shape, outputs, kernel):
    sketch = Sketch()
    window = Window((kernel, kernel), padding=(kernel // 2, kernel // 2))
    return sketch.network(sketch.convolution(sketch.input(*shape), outputs, window))


@pytest.mark.full
def test_a_large_convolution_keeps_the_macs_busy(simulators):
    with closing(simulators("ecpix5").connect()) as device:
        figures = profile(Session.load(device, compiled(convolution((56, 56, 32), 64, 3), device.board)))
    busy = 56 * 56 * 64 * 9 * 32 / (256 * figures.warm)
    print(f"\n{figures.warm:,} cycles warm and {figures.cold:,} cold, with the MACs {busy:.1%} busy")
    assert busy >= 0.92


@pytest.mark.parametrize("kernel", [3, 5, 7])
def test_a_ring_saves_traffic_and_a_spare_row_saves_time(simulator, kernel):
    network = convolution((32, 32, 16), 8, kernel)
    with closing(simulator.connect()) as device:
        images = [compiled(network, device.board, spare_rows=rows) for rows in (0, 1, 2)]
        layers = [profile(Session.load(device, image)).layers[0] for image in images]
        estimates = [estimate(image, device.board).layers[0].cycles for image in images]
    every_window, cycles = 32 * 32 * 16 * kernel**2, [layer.cycles for layer in layers]
    print(f"\n{kernel}x{kernel}: {layers[1].read_bytes:,} bytes read, not {every_window:,}; cycles {cycles}")
    assert all(32 * 32 * 16 <= layer.read_bytes <= 1.01 * 32 * 32 * 16 for layer in layers)
    assert layers[1].read_bytes <= 0.4 * every_window
    assert cycles[2] - 200 <= cycles[1] < 0.9 * cycles[0]
    assert estimates == pytest.approx(cycles, rel=0.1)
