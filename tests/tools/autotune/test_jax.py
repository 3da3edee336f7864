import json
import re
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tpurank
from pipeline.tools.autotune import jax_tuning
from pipeline.tools.autotune.compiled_hlo import digest_hlo
from pipeline.tools.autotune.jax_program import JaxProgram
from tests.conftest import succeed

RNG = np.random.default_rng(0)


def array(*shape):
    return jnp.asarray(RNG.normal(size=shape) / 4, jnp.float32)


X = array(16, 24)
UP = array(24, 40)
DOWN = array(40, 24)


def block(x, up, down):
    hidden = jnp.tanh(jnp.sin(x) @ up)
    return hidden @ down


@jax.custom_vjp
def custom(x, weight):
    return x @ weight


custom.defvjp(lambda x, w: (x @ w, (x, w)), lambda saved, g: (g @ saved[1].T, saved[0].T @ g))


def nested(weights, x, scale):
    """This has a product inside each kind of equation that holds a jaxpr."""
    shared = jax.jit(block)

    def loss(weights):
        def step(x, _):
            return jax.checkpoint(block)(x, *weights["block"]), None

        y, _ = jax.lax.scan(step, x, length=2)
        return custom(y, weights["head"]).sum()

    y = shared(shared(x, *weights["block"]), *weights["block"])
    y = jax.lax.cond(scale > 0, lambda: y @ weights["head"], lambda: y[:, :8])
    image = jax.lax.conv(y.reshape(2, 4, 4, 4), weights["kernel"], (1, 1), "SAME")
    return {"gradients": jax.grad(loss)(weights), "image": scale * image}


@pytest.fixture(autouse=True)
def exact_products():
    """An accelerator would otherwise round the operands."""
    with jax.default_matmul_precision("highest"):
        yield


def draw_layouts(f, *arguments, config=1):
    """Return layouts as a user gets them who lowers the function and ranks that."""
    graph = tpurank.candidates(jax.jit(f).lower(*arguments), n=2)
    return tpurank.load("prior", device="cpu").layouts(graph, config)


def assert_close(outputs, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), outputs, expected)


def count_constraints(function, *arguments):
    text = function.lower(*arguments).as_text()
    return len(re.findall("optimization_barrier|@LayoutConstraint", text))


def test_layouts_reach_every_product_and_keep_the_outputs():
    weights = {"block": [UP, DOWN], "head": array(24, 8), "kernel": array(3, 4, 2, 2)}
    arguments = weights, X, 0.5
    layouts = draw_layouts(nested, *arguments)
    products = {row["node"] for row in layouts.values() if row["operation"] != "reshape"}
    assert set(JaxProgram(nested, arguments).equations) == products

    faster = tpurank.apply(jax.jit(nested), json.loads(json.dumps(layouts)))
    assert_close(faster(*arguments), jax.jit(nested)(*arguments))
    lowered = jax.jit(nested).lower(*arguments).as_text()
    product_count = len(re.findall(r"stablehlo\.(dot_general|convolution)", lowered))
    assert count_constraints(faster, *arguments) > 2 * product_count

    shared = next(name for name in layouts if "/" in name and "dot" in name)
    layouts[shared]["output"] = None
    with pytest.raises(tpurank.InputError, match="is called several times"):
        tpurank.apply(nested, layouts).lower(*arguments)


@pytest.mark.parametrize(
    ("slot", "on_the_cpu", "elsewhere"),
    [
        ("output", r"f32\[40,16\]\S* dot\(", r"f32\[16,40\]\{0,1"),
        ("operand_0", r"dot\(.*lhs_contracting_dims=\{0\}", r"f32\[16,24\]\{0,1"),
        ("operand_1", r"dot\(.*rhs_contracting_dims=\{1\}", r"f32\[24,40\]\{0,1"),
    ],
)
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_compiled_hlo_takes_the_layout(slot, on_the_cpu, elsewhere, backend, monkeypatch):
    """This compiles for the CPU whatever JAX has, since other back ends rewrite all the shapes."""
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    arguments = jax.device_put((X, UP, DOWN), jax.devices("cpu")[0])
    layouts = draw_layouts(block, *arguments, config=0)

    def is_taken():
        compiled = tpurank.apply(block, layouts).lower(*arguments).compile()
        return bool(re.search(on_the_cpu if backend == "cpu" else elsewhere, compiled.as_text()))

    assert not is_taken()
    next(iter(layouts.values()))[slot] = "{0,1}"
    assert is_taken()


def test_the_result_is_an_ordinary_jitted_function():
    layouts = draw_layouts(block, X, UP, DOWN)
    faster = tpurank.apply(jax.jit(block), layouts)
    layouts.clear()  # the function must have its own copy
    assert count_constraints(faster, X, UP, DOWN)
    assert_close(faster(X, down=DOWN, up=np.asarray(UP)), block(X, UP, DOWN))

    def gradients(f):
        return jax.jit(jax.vmap(jax.grad(lambda x: f(x, UP, DOWN).sum())))(jnp.stack([X, -X]))

    assert_close(gradients(faster), gradients(block))


def test_products_are_found_where_a_user_has_shortened_the_metadata():
    setting = "jax_include_full_tracebacks_in_locations"
    jax.config.update(setting, False)
    try:
        assert len(JaxProgram(block, (X, UP, DOWN)).equations) == 2
        assert getattr(jax.config, setting) is False
    finally:
        jax.config.update(setting, True)


def test_a_python_number_and_an_array_are_the_same_argument():
    def scaled(x, scale):
        return scale * x @ UP

    faster = tpurank.apply(scaled, draw_layouts(scaled, X, 2.0))
    assert_close(faster(X, jnp.float32(2)), scaled(X, 2.0))


@pytest.mark.parametrize(
    ("f", "arguments", "named"),
    [
        (block, (X[:8], UP, DOWN), r"block\(float32\[8,24\]"),
        (block, (X[:, :8], UP[:8], DOWN), r"block\(float32\[16,8\]"),
        (lambda x, up, down: jnp.cos(x @ up) @ down, (X, UP, DOWN), "<lambda>"),
    ],
)
def test_layouts_of_another_program_are_refused(f, arguments, named):
    faster = tpurank.apply(f, draw_layouts(block, X, UP, DOWN))
    with pytest.raises(tpurank.InputError, match=rf"dot_general.*\[16, 40\].*{named}"):
        faster(*arguments)


def test_layouts_without_names_are_refused(tmp_path):
    tpurank.candidates(jax.jit(block).lower(X, UP, DOWN), n=2, output=tmp_path / "block.npz")
    layouts = tpurank.load("prior").layouts(tpurank.read_graph(tmp_path / "block.npz"), 1)
    with pytest.raises(tpurank.InputError, match="npz file keeps no names"):
        tpurank.apply(block, layouts)(X, UP, DOWN)


@pytest.mark.parametrize("layout", ["{0,0}", "{2,1,0}", "1,0", 7])
def test_a_malformed_layout_is_refused_by_name(layout):
    layouts = draw_layouts(block, X, UP, DOWN)
    name = next(iter(layouts))
    layouts[name]["output"] = layout
    with pytest.raises(tpurank.InputError, match=name):
        tpurank.apply(block, layouts)(X, UP, DOWN)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tpurank.autotune(X), "is no function"),
        (lambda: tpurank.autotune(block, X, UP, DOWN, budget=0), "budget=0"),
        (lambda: tpurank.autotune(block, X, UP, "text"), "functools.partial"),
        (lambda: tpurank.autotune(jnp.sin, jax.ShapeDtypeStruct((2,), "float32")), "real arrays"),
        (lambda: tpurank.autotune(lambda x, n: x[:n], X, 2), "functools.partial"),
        (lambda: tpurank.apply(block, "layouts.json"), "layouts='layouts.json'"),
    ],
)
def test_a_mistake_is_named(call, cause):
    with pytest.raises(tpurank.InputError, match=cause):
        call()


def test_an_exported_program_gives_source_lines_and_layouts_to_apply(tmp_path):
    def called(x, up, down):
        return jax.jit(block)(x, up, down)

    program = tmp_path / "program.mlir"
    program.write_text(jax.jit(called).lower(X, UP, DOWN).as_text(debug_info=True))
    explained = succeed("explain", "prior", program, "--config", 0, "--against", 1, "--json")
    document = json.loads(explained.out)
    first_line = block.__code__.co_firstlineno
    sources = {row["shape"]: row["source"] for row in document["rows"]}
    assert sources == {
        "[16, 40]": f"{__file__}:{first_line + 1}",
        "[16, 24]": f"{__file__}:{first_line + 2}",
    }
    for row in document["rows"]:  # the table and the JSON have one notation
        assert row["layout"] == "free / free / free"
        slots = ["output", "operand_0", "operand_1"]
        for slot, text in zip(slots, row["against"].split(" / "), strict=True):
            document["best"][row["name"]][slot] = None if text == "free" else text
    assert count_constraints(tpurank.apply(called, document["best"]), X, UP, DOWN)


@pytest.fixture
def pretend(monkeypatch):
    """Replace the clock by `seconds(whether the function has other HLO than plain jit)`."""
    plain = digest_hlo(jax.jit(block).lower(X, UP, DOWN).compile())

    @cache
    def is_changed(function):
        if not isinstance(function, jax.stages.Compiled):
            function = function.lower(X, UP, DOWN).compile()
        return digest_hlo(function) != plain

    def set_clock(seconds):
        monkeypatch.setattr(jax_tuning, "_time_call", lambda f, _: seconds(is_changed(f)))

    return set_clock


def test_autotune_returns_a_confirmed_gain_and_survives_a_failure(pretend, monkeypatch, capsys):
    pretend(lambda is_changed: 0.8 if is_changed else 1.0)
    compile_function = jax_tuning.Tuner._compile
    compiled = []

    def fail_once(tuner, function):
        compiled.append(function)
        if len(compiled) == 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")
        return compile_function(tuner, function)

    monkeypatch.setattr(jax_tuning.Tuner, "_compile", fail_once)
    result = tpurank.autotune(block, X, UP, DOWN, budget=4)
    assert len(compiled) == 4 and "4/4" in capsys.readouterr().err
    speedup = result.speedup
    assert (speedup.low, speedup, speedup.high) == pytest.approx((1.25, 1.25, 1.25))
    assert_close(result.function(X, UP, DOWN), block(X, UP, DOWN))
    again = tpurank.apply(block, json.loads(json.dumps(result.layouts)))
    assert count_constraints(again, X, UP, DOWN) == count_constraints(result.function, X, UP, DOWN)
    assert count_constraints(again, X, UP, DOWN)


def test_autotune_keeps_plain_jit_when_a_trial_was_only_lucky(pretend):
    lucky = iter([0.5, 0.5])
    pretend(lambda is_changed: next(lucky, 1.0) if is_changed else 1.0)
    result = tpurank.autotune(block, X, UP, DOWN, budget=3)
    assert next(lucky, None) is None and result.speedup == result.speedup.high == 1
    for function in (result.function, tpurank.apply(block, result.layouts)):
        assert not count_constraints(function, X, UP, DOWN)


def test_a_lucky_trial_loses_to_a_finalist_that_is_really_faster(pretend):
    pretend(lambda is_changed: 0.8 if is_changed else 1.0)
    lucky = draw_layouts(block, X, UP, DOWN, config=0)
    faster = {name: row | {"operand_0": "{0,1}"} for name, row in lucky.items()}
    result = jax_tuning.Tuner(block, (X, UP, DOWN))._confirm([lucky, faster])
    assert result.layouts == faster and result.speedup == pytest.approx(1.25)


def test_layouts_that_change_no_hlo_are_not_timed(pretend):
    pretend(lambda _: pytest.fail("it was timed"))
    layouts = draw_layouts(block, X, UP, DOWN, config=0)
    assert jax_tuning.Tuner(block, (X, UP, DOWN)).measure(layouts) == (layouts, 1)


@pytest.mark.parametrize(
    ("slot", "taken", "undone"),
    [
        ("output", "{1,2,0}", "{0,1,2}"),
        ("operand_0", "{1,2,0}", "{0,2,1}"),
        ("operand_1", "{1,2,0}", "{2,0,1}"),
    ],
)
def test_a_layout_that_the_compiler_undoes_is_dropped(slot, taken, undone, monkeypatch):
    """XLA:CPU multiplies transposed matrices as they lie, but needs the batch axis to be major."""
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(jax_tuning, "_time_call", lambda *_: 1.0)

    def batched(x, weight):
        return jnp.tanh(jnp.sin(x) @ jnp.cos(weight))

    arguments = jax.device_put((array(3, 16, 24), array(3, 24, 40)), jax.devices("cpu")[0])
    tuner = jax_tuning.Tuner(batched, arguments)
    ((name, free),) = draw_layouts(batched, *arguments, config=0).items()

    def keep_taken(**layouts):
        kept, _ = tuner.measure({name: free | layouts})
        return kept[name]

    assert keep_taken(**{slot: taken}) == free | {slot: taken}
    assert keep_taken(**{slot: undone}) == free
    other = "operand_1" if slot == "operand_0" else "operand_0"
    assert keep_taken(**{slot: undone, other: "{1,2,0}"}) == free | {other: "{1,2,0}"}


@pytest.mark.parametrize("slot", ["output", "operand_0", "operand_1"])
def test_a_constraint_that_is_met_by_copying_there_and_back_is_dropped(slot, monkeypatch):
    """This takes an accelerator's path on the CPU, whose products need row-major tensors."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    arguments = jax.device_put((X, UP, DOWN), jax.devices("cpu")[0])
    free = draw_layouts(block, *arguments, config=0)
    name = next(iter(free))
    layouts = free | {name: free[name] | {slot: "{0,1}"}}
    assert jax_tuning.Tuner(block, arguments).measure(layouts) == (free, 1)


@pytest.mark.parametrize("f", [jnp.sin, lambda x: x.reshape(2, 2, 2, 2, 1, 1, 24) @ UP])
def test_a_function_without_products_of_up_to_six_axes_is_left_alone(f):
    result = tpurank.autotune(f, X)
    assert (result.speedup, result.layouts) == (1, {})
    assert_close(tpurank.apply(f, result.layouts)(X), result.function(X))


@pytest.mark.parametrize(("backend", "tries_them"), [("cpu", True), ("tpu", False)])
def test_only_a_tpu_avoids_the_layouts_that_the_prior_rules_out(backend, tries_them, monkeypatch):
    """A TPU would pad this output's two rows to 128 if they were its minor axis."""
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    tuner = jax_tuning.Tuner(jnp.matmul, (array(2, 64), array(64, 512)))
    model = tuner.prepare_model(tpurank.load("prior", device="cpu"), seed=0)
    outputs = []
    for seed in range(40):
        fresh = model.afresh(seed)
        fresh.update([0], [1.0])
        (layouts,) = fresh.layouts(fresh.propose(1)[0]).values()
        outputs.append(layouts["output"])
    assert (outputs.count("{0,1}") > 10) == tries_them


def test_the_clock_times_calls_until_their_results_are_ready():
    class Pending:
        waits = 0

        def block_until_ready(self):
            Pending.waits += 1

    assert jax_tuning._time_call(Pending, ()) > 0 and Pending.waits > 0
