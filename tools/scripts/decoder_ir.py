"""Writes a Llama- or BitNet-shaped decoder, with nothing fused by hand."""

from __future__ import annotations

from dataclasses import dataclass

from model_ir import Function, Value

INT8_BY_32 = "value = q8s, level = block<[32]>, scale = f32, store = native"


@dataclass(frozen=True)
class Model:
    hidden: int
    heads: int
    groups: int
    ffn: int
    layers: int
    vocabulary: int
    is_bitnet: bool = False

    @property
    def head(self) -> int:
        return self.hidden // self.heads

    def list_matrices(self) -> dict[str, tuple[int, int]]:
        """N and K of each matrix of a layer, by GGUF's names."""
        narrow = self.groups * self.head
        rows = {"attn_q": self.hidden, "attn_k": narrow, "attn_v": narrow}
        rows |= {"attn_output": self.hidden, "ffn_gate": self.ffn, "ffn_up": self.ffn}
        shapes = {name: (count, self.hidden) for name, count in rows.items()}
        return shapes | {"ffn_down": (self.hidden, self.ffn)}

    def list_norms(self) -> dict[str, int]:
        inner = {"attn_sub_norm": self.hidden, "ffn_sub_norm": self.ffn} if self.is_bitnet else {}
        return {"attn_norm": self.hidden, "ffn_norm": self.hidden} | inner


MODELS = {
    "Llama-3.2-1B": Model(2048, 32, 8, 8192, 16, 128256),
    "SmolLM2-135M": Model(576, 9, 3, 1536, 30, 49152),
    "BitNet-2B": Model(2560, 20, 5, 6912, 30, 128256, is_bitnet=True),
}


class Decoder(Function):
    """Appends any number of tokens to one sequence, and gives the last one's logits.

    Its inputs are the tokens, the position of the first, RoPE's cosines and sines for each
    position, and each layer's keys and values. `cache` is a float type or a scheme.
    """

    def __init__(self, model: Model, capacity: int, cache: str = "f16") -> None:
        super().__init__()
        self.model = model
        ids = self.take(Value("%ids", (None,), "i32"))
        self.start = self.take(Value("%start", (), "i32"))
        self.lines += [
            "%c0 = arith.constant 0 : index",
            "%c1 = arith.constant 1 : index",
            f"%tokens = tensor.dim %ids, %c0 : {ids.type}",
            "%count = arith.index_cast %tokens : index to i32",
            "%last = arith.subi %tokens, %c1 : index",
        ]
        self.length = self.map("->", [self.start], "%y = arith.addi %x0, %count : i32", (), "i32")
        body = """%t = linalg.index 0 : index; %i = arith.index_cast %t : index to i32;
            %y = arith.addi %x0, %i : i32"""
        positions = self.map("->t", [self.start], body, (None,), "i32")
        self.angles = [
            self.select(self.take(Value(name, (capacity, model.head))), positions)
            for name in ("%cosines", "%sines")
        ]
        table = self.weight("token_embd", (model.vocabulary, model.hidden), "int4")
        x = self.qnt("dequantize {}", [self.select(table, ids)], Value("", (None, model.hidden)))
        shape = (1, model.groups, capacity, model.head)
        kind = (cache, "") if cache in ("f32", "f16", "bf16") else ("f32", cache)
        caches: list[Value] = []
        for layer in range(model.layers):
            caches += [
                self.take(Value(f"%{name}{layer}", shape, *kind), f"{{qnt.donate = {result}}}")
                for result, name in enumerate(("keys", "values"), len(caches) + 1)
            ]
            x, caches[-2], caches[-1] = self.run_layer(f"blk.{layer}.", x, *caches[-2:])
        text = f"slice {{}} [%last, 0] [1, {model.hidden}] [1, 1]"
        x = self.qnt(text, [x], Value("", (1, model.hidden)), sizes=1)
        x = self.normalize(x, self.weight("output_norm", (model.hidden,)))
        self.text = self.finish([self.project(x, table), *caches])

    def select(self, table: Value, indices: Value) -> Value:
        rows = Value("", (None, table.shape[1]), "f32", table.scheme)
        return self.qnt("select {}, {} axis = 0", [table, indices], rows)

    def normalize(self, x: Value, gains: Value) -> Value:
        body = "%s = arith.mulf %x0, %x0; %y = arith.addf %sum, %s"
        squares = self.map("tk->t", [x], body, x.shape[:1])
        body = f"""%n = arith.constant {x.shape[1]}.0; %e = arith.constant 1.0e-5;
            %mean = arith.divf %x0, %n; %v = arith.addf %mean, %e; %y = math.rsqrt %v"""
        body_of_product = "%u = arith.mulf %x0, %x1; %y = arith.mulf %u, %x2"
        inputs = [x, self.apply(body, squares), gains]
        return self.map("tk,t,k->tk", inputs, body_of_product, x.shape)

    def project(self, x: Value, weights: Value) -> Value:
        scheme = "int8" if weights.scheme == "bitnet" else INT8_BY_32
        codes = self.qnt("quantize {}", [x], Value("", x.shape, "f32", scheme))
        product = Value("", (x.shape[0], weights.shape[0]))
        return self.qnt("matmul {}, {} transpose_rhs", [codes, weights], product)

    def split_heads(self, x: Value, count: int) -> Value:
        return self.permute(self.reshape(x, 1, None, count, self.model.head), 0, 2, 1, 3)

    def rotate(self, x: Value) -> Value:
        """RoPE, as `transformers` spells it."""
        half = self.model.head // 2
        halves = [self.apply("%y = arith.negf %x0", self.slice_last(x, half, half))]
        turned = self.qnt("concat {}, {} axis = 3", [*halves, self.slice_last(x, 0, half)], x)
        body = "%a = arith.mulf %x0, %x2; %b = arith.mulf %x1, %x3; %y = arith.addf %a, %b"
        return self.apply(body, x, turned, *self.angles)

    def append(self, cache: Value, rows: Value) -> Value:
        if cache.element != "f32":
            body = f"%y = arith.truncf %x0 : f32 to {cache.element}"
            rows = self.map("bhtd->bhtd", [rows], body, rows.shape, cache.element)
        return self.qnt("update {}, {} at({}) axis = 2", [cache, rows, self.start], cache)

    def run_layer(
        self, prefix: str, x: Value, keys: Value, values: Value
    ) -> tuple[Value, Value, Value]:
        model = self.model
        scheme = "bitnet" if model.is_bitnet else "int4"
        w = {
            n: self.weight(prefix + n, shape, scheme) for n, shape in model.list_matrices().items()
        }
        w |= {n: self.weight(prefix + n, (size,)) for n, size in model.list_norms().items()}
        normal = self.normalize(x, w["attn_norm"])
        q = self.rotate(self.split_heads(self.project(normal, w["attn_q"]), model.heads))
        k, v = (self.split_heads(self.project(normal, w[f"attn_{n}"]), model.groups) for n in "kv")
        keys, values = self.append(keys, self.rotate(k)), self.append(values, v)
        text = "attention {}, {}, {} lengths({}) causal = true"
        seen = self.qnt(text, [q, keys, values, self.length], q)
        seen = self.reshape(self.permute(seen, 0, 2, 1, 3), None, model.hidden)
        if model.is_bitnet:
            seen = self.normalize(seen, w["attn_sub_norm"])
        x = self.add(x, self.project(seen, w["attn_output"]))

        normal = self.normalize(x, w["ffn_norm"])
        gate, up = self.project(normal, w["ffn_gate"]), self.project(normal, w["ffn_up"])
        if model.is_bitnet:
            body = "%z = arith.constant 0.0; %r = arith.maximumf %x0, %z; %y = arith.mulf %r, %r"
        else:
            body = """%one = arith.constant 1.0; %m = arith.negf %x0; %e = math.exp %m;
                %d = arith.addf %e, %one; %y = arith.divf %x0, %d"""
        inner = self.apply("%y = arith.mulf %x0, %x1", self.apply(body, gate), up)
        if model.is_bitnet:
            inner = self.normalize(inner, w["ffn_sub_norm"])
        return self.add(x, self.project(inner, w["ffn_down"])), keys, values
