"""LiteRT's reference kernels, which give the expected value where TFLite Micro has no kernel."""

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.kit.writer import write_tflite


def run_litert(model, inputs):
    """The list of outputs for a list of inputs. The model is a `Graph`, or the bytes of a `.tflite`."""
    data = model if isinstance(model, bytes) else write_tflite(model)
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    for port, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
