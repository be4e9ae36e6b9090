"""LiteRT's reference kernels, which give the expected value where TFLite Micro has no kernel."""

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.kit.writer import write_tflite


def run_litert(graph, inputs):
    """The list of outputs for a list of inputs."""
    interpreter = Interpreter(
        model_content=write_tflite(graph), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    for port, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
