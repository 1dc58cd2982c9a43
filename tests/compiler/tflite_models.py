"""A writer of small TensorFlow Lite files."""

import flatbuffers
import numpy as np
import tflite


class TfliteBuilder:
    """`m.ADD(x, y)` adds an operator. Arrays among its inputs become constant tensors.

    `options` names the options' table, and capitalised keywords are its fields. Other keywords
    describe the output as in `add_tensor`. Its shape may be omitted if no operator reads it.
    """

    def __init__(self):
        self.rng, self._builder = np.random.default_rng(0), flatbuffers.Builder()
        self._tensors, self._operators, self._codes, self._inputs = [], [], [], []
        self._buffers, self.sample = [self._write_table("Buffer")], []

    def add_tensor(
        self, shape=(), dtype="float32", scale=None, zero_point=0, axis=0, values=None, **fields
    ):
        if values is not None:
            self._buffers.append(self._write_table("Buffer", Data=values.ravel().view(np.uint8)))
            fields["Buffer"] = len(self._buffers) - 1
        if scale is not None:
            scales = np.atleast_1d(np.float32(scale))
            fields["Quantization"] = self._write_table(
                "QuantizationParameters",
                Scale=scales,
                ZeroPoint=np.full(scales.shape, zero_point, np.int64),
                QuantizedDimension=axis,
            )
        name, element_type = f"t{len(self._tensors)}", getattr(tflite.TensorType, dtype.upper())
        self._tensors.append(
            self._write_table("Tensor", Shape=list(shape), Type=element_type, Name=name, **fields)
        )
        return _TensorIndex(len(self._tensors) - 1)

    def add_input(self, *shape, dtype="float32", **fields):
        self.sample.append(self._generate_values(shape, dtype))
        self._inputs.append(self.add_tensor(shape, dtype, **fields))
        return self._inputs[-1]

    def add_weights(self, *shape, dtype="float32", **fields):
        return self.add_tensor(shape, dtype, values=self._generate_values(shape, dtype), **fields)

    def __getattr__(self, kind):
        def add_operator(*inputs, options=None, output_count=1, **keywords):
            fields = {name: keywords.pop(name) for name in list(keywords) if name[0].isupper()}
            indices = [self._get_index(value) for value in inputs]
            outputs = [self.add_tensor(**keywords) for _ in range(output_count)]
            code = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
            self._codes.append(
                self._write_table(
                    "OperatorCode",
                    DeprecatedBuiltinCode=min(code, 127),
                    BuiltinCode=code,
                    Version=2 if kind == "BROADCAST_TO" else 1,  # It has no first version.
                    **{"CustomCode": kind} if code == tflite.BuiltinOperator.CUSTOM else {},
                )
            )
            if options:
                fields = {
                    "BuiltinOptions": self._write_table(f"{options}Options", **fields),
                    "BuiltinOptionsType": getattr(tflite.BuiltinOptions, f"{options}Options"),
                }
            fields |= {"OpcodeIndex": len(self._operators), "Inputs": indices, "Outputs": outputs}
            self._operators.append(self._write_table("Operator", **fields))
            return outputs if output_count > 1 else outputs[0]

        return add_operator

    def build_file(self, outputs):
        graph = self._write_table(
            "SubGraph",
            Tensors=tuple(self._tensors),
            Inputs=self._inputs,
            Outputs=np.int32(outputs).ravel(),
            Operators=tuple(self._operators),
        )
        tables = {"OperatorCodes": tuple(self._codes), "Buffers": tuple(self._buffers)}
        model = self._write_table("Model", Version=3, Subgraphs=(graph,), **tables)
        self._builder.Finish(model, b"TFL3")
        return bytes(self._builder.Output())

    def write_sparsity(self, order, block_map, levels):
        """Return the table for `levels`: each a dense size, or else segments and indices."""
        tables = []
        for level in levels:
            fields = {"DenseSize": level}
            if not isinstance(level, int):
                fields = {"Format": tflite.DimensionType.SPARSE_CSR}
                for name, vector in zip(("Segments", "Indices"), level, strict=True):
                    fields[f"Array{name}Type"] = tflite.SparseIndexVector.Int32Vector
                    fields[f"Array{name}"] = self._write_table("Int32Vector", Values=vector)
            tables.append(self._write_table("DimensionMetadata", **fields))
        return self._write_table(
            "SparsityParameters",
            TraversalOrder=order,
            BlockMap=block_map,
            DimMetadata=tuple(tables),
        )

    def _generate_values(self, shape, dtype):
        if "float" in dtype:
            return self.rng.uniform(-1, 1, shape).astype(dtype)
        low = 0 if dtype == "uint8" else -127
        return self.rng.integers(low, low + 255, shape).astype(dtype)

    def _get_index(self, value):
        if value is None or isinstance(value, _TensorIndex):
            return -1 if value is None else value
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        return self.add_tensor(array.shape, array.dtype.name, values=array)

    def _write_table(self, table, **fields):
        """Write `fields`, in which a list holds int32 values and a tuple holds tables."""
        builder = self._builder
        for name, value in fields.items():
            if isinstance(value, str):
                fields[name] = builder.CreateString(value)
            elif isinstance(value, list | np.ndarray):
                array = np.int32(value) if isinstance(value, list) else value
                fields[name] = builder.CreateNumpyVector(array)
            elif isinstance(value, tuple):
                builder.StartVector(4, len(value), 4)
                for offset in reversed(value):
                    builder.PrependUOffsetTRelative(offset)
                fields[name] = builder.EndVector()
        getattr(tflite, f"{table}Start")(builder)
        for name, value in fields.items():
            getattr(tflite, f"{table}Add{name}")(builder, value)
        return builder.EndObject()


class _TensorIndex(int):
    """Tells a tensor from a scalar constant."""
