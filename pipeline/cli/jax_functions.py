"""`autotune` and `apply`. Their names must exist without JAX, so they import it when called."""

import os
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pydantic import NonNegativeInt, PositiveInt

from pipeline.support.errors import InputError
from pipeline.support.settings import parse_argument

if TYPE_CHECKING:
    from pipeline.tools.autotune.jax_tuning import AutotuneResult
    from pipeline.tools.loaded_bundle import Bundle


def autotune(
    f: Callable[..., Any],
    *arguments: Any,
    budget: int = 50,
    bundle: "str | os.PathLike[str] | Bundle" = "prior",
    seed: int = 0,
) -> "AutotuneResult":
    """Time `f(*arguments)` with `budget` choices of layouts, and return the fastest if it is clear.

    The result has the jitted `function`, its confirmed `speedup`, and the `layouts` for `apply`.
    """
    _check_function(f)
    budget = parse_argument("budget", budget, PositiveInt)
    seed = parse_argument("seed", seed, NonNegativeInt)
    from pipeline.tools.autotune.jax_tuning import Tuner
    from pipeline.tools.loaded_bundle import Bundle, load

    if not isinstance(bundle, Bundle):
        bundle = load(bundle, device="cpu")  # JAX keeps the accelerator to itself
    tuner = Tuner(f, arguments)
    model = tuner.prepare_model(bundle, seed)
    return tuner.search(model, budget) if model else tuner.keep_default({})


def apply(f: Callable[..., Any], layouts: Mapping[str, Any]) -> Callable[..., Any]:
    """Return `f` jitted with those layouts. A call refuses them if they are of another program."""
    _check_function(f)
    from pipeline.tools.autotune.jax_program import apply_layouts

    return apply_layouts(f, layouts)


def _check_function(f: object) -> None:
    if not find_spec("jax"):
        raise InputError(
            "JAX is not installed. Install the extra `jax`: `pip install '.[jax]'` in the checkout."
        )
    if not callable(f):
        raise InputError(f"a {type(f).__name__} is no function; give the one that you would jit")
