"""Getting parameter values into a simulator, through any wrappers.

An env, or a wrapper around it, takes a parameter in one of three ways. They are tried in this order:

1. A method `set_parameters(values)`. It lists its names in `parameter_names`; without that list it is given
   every name that no other layer lists.
2. The `options` of `reset`, for the names in `reset_parameters`.
3. A public attribute or settable property that holds a number, a boolean or text.

Those that Swath applies itself come last.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from swath.envs.setters.built_in import BUILT_IN
from swath.envs.setters.classic import physics_of
from swath.envs.setters.routes import FLAG, NUMBER, Route, Rule, Value
from swath.errors import InputError, suggest

Setter = Callable[[Mapping[str, Value]], dict[str, Value] | None]

# The attributes of these packages' envs and wrappers are bookkeeping, or were used up by the constructor.
_LIBRARIES = ("gymnasium.", "pettingzoo.utils.", "ale_py.", "swath.envs.adapters.")


def bind(env: Any, names: Iterable[str]) -> Setter:
    """Check that an env takes these parameters, and return the function that gives it their values.

    Call that function just before `env.reset`, and pass what it returns as `options`. It takes any of the
    names; the simulator keeps a value until it is given another.
    """
    names = list(names)
    routes = list(_routes(env)) if names else []
    taken: dict[Route, list[str]] = {}
    for name in names:
        taken.setdefault(_route_for(name, routes, env), []).append(name)
    bound = frozenset(names)

    def set_values(values: Mapping[str, Value]) -> dict[str, Value] | None:
        if not values.keys() <= bound:
            raise InputError(f"{min(values.keys() - bound)} is not among the bound parameters {names}")
        options = None
        for route, own in taken.items():
            share = dict(values) if len(taken) == 1 else {name: values[name] for name in own if name in values}
            if route.apply is None:
                options = (options or {}) | share or None
            elif share:
                route.apply(share)
        return options

    return set_values


def rule_finder(env: Any) -> Callable[[str], Rule | None]:
    """A function that gives what a parameter's values must be, if that is known. It refuses a name that `env` lacks."""
    routes = list(_routes(env))
    return lambda name: _route_for(name, routes, env).rules.get(name)


def applied_by_swath(env: Any, names: Iterable[str]) -> list[str]:
    """Those of these parameters that are built in, and not the env's own."""
    routes = list(_routes(env))
    return [name for name in names if name in BUILT_IN.unlisted and _route_for(name, routes, env) is BUILT_IN]


def defaults_of(env: Any, names: Sequence[str]) -> dict[str, Value | None]:
    """The values that parameters have in an env that was just made, where they can be seen."""
    routes = list(_routes(env)) if names else []
    return {name: _default(env, routes, name) for name in names}


def _default(env: Any, routes: list[Route], name: str) -> Value | None:
    if name in (defaults := _route_for(name, routes, env).defaults):
        return defaults[name]
    held = (getattr(layer, name, None) for layer in reversed(list(_layers(env))) if _owns(layer, name))
    plain = (each.item() if isinstance(each, np.generic) else each for each in held)
    return next((each for each in plain if isinstance(each, Value)), None)


def require_kept(env: Any, values: Mapping[str, Value]) -> None:
    """After a reset: refuse an attribute that the reset has set back, as its value would be recorded but not used."""
    routes = list(_routes(env))
    for name, value in values.items():
        if (held := getattr(_route_for(name, routes, env).holder, "__dict__", {}).get(name, value)) != value:
            cure = "set its default in __init__, or give the env a method set_parameters(values)"
            raise InputError(f"the env's reset changes the parameter {name} from {value} to {held}; {cure}")


def task_setter(env: Any) -> Callable[[Any], object] | None:
    """The outermost `set_task` method of an env and its wrappers."""
    return next((layer.set_task for layer in _layers(env) if _owns(layer, "set_task")), None)


def parameter_names(env: Any) -> list[str]:
    """The parameters that an env is known to take."""
    routes = list(_routes(env))
    refused = {name for route in routes for name in route.refused}
    names = (name for route in routes for name in route.names or () if name not in refused)
    return list(dict.fromkeys(names))


def _route_for(name: str, routes: list[Route], env: Any) -> Route:
    *_, simulator = _layers(env)
    label = getattr(getattr(simulator, "spec", None), "id", getattr(simulator, "swath_name", type(simulator).__name__))
    for route in routes:
        if route.names is None and name in BUILT_IN.unlisted:
            cure = "list the env's own in its parameter_names"
            raise InputError(f"Swath applies {name} to any env, and the set_parameters of {label} might too; {cure}")
        if route.names is None or name in route.names or name in route.unlisted:
            return route
        if name in route.refused:
            raise InputError(f"{label} cannot take the parameter {name}: {route.refused[name]}")
    if not (known := parameter_names(env)):
        cure = routes[0].cure or "give it a method set_parameters(values), or wrap it in an env that has one"
        raise InputError(f"{label} takes no environment parameters, so {name} cannot be set; {cure}")
    hint = suggest(name, [*known, *BUILT_IN.unlisted])
    nearest = f"{hint} It" if hint.endswith("?") else "it"
    raise InputError(f"{label} has no parameter {name}; {nearest} has: {', '.join(known)}")


def _routes(env: Any) -> Iterator[Route]:
    """Every way into an env, the first choice first."""
    layers = list(_layers(env))
    if _owns(core := layers[-1], "parameter_route"):  # one of Swath's own, which knows all that it takes
        layers.pop()
        yield core.parameter_route
    methods = [
        Route(_declared(layer, "parameter_names"), layer.set_parameters)
        for layer in layers
        if _owns(layer, "set_parameters")
    ]
    yield from (method for method in methods if method.names is not None)
    yield from (Route(_declared(layer, "reset_parameters") or (), None) for layer in layers)
    yield from (method for method in methods if method.names is None)
    # From the inside out: an assignment to a wrapped env leaves a dead attribute on the wrapper.
    for layer in reversed(layers):
        yield from physics_of(layer)
        if not _owns(layer, "set_parameters") and not type(layer).__module__.startswith(_LIBRARIES):
            yield _attributes(layer)
    yield BUILT_IN


def _layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the simulator."""
    seen = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        inner = (getattr(env, name) for name in ("env", "aec_env") if _owns(env, name))
        env = next((each for each in inner if hasattr(each, "reset")), None)


def _owns(layer: Any, name: str) -> bool:
    """Unlike `hasattr`, this is not fooled by a wrapper that forwards to the env inside it."""
    try:  # `inspect.getattr_static` would build the layer's `__dict__`, which slows every later step
        return object.__getattribute__(layer, name) is not None
    except AttributeError:
        return False


def _declared(layer: Any, attribute: str) -> tuple[str, ...] | None:
    if not _owns(layer, attribute):
        return None
    names = getattr(layer, attribute)
    names = names() if callable(names) else names
    return (names,) if isinstance(names, str) else tuple(names)


def _attributes(layer: Any) -> Route:
    import gymnasium  # which `swath params` does without

    bookkeeping = {*dir(gymnasium.Wrapper), "num_envs", "closed", "agent_selection"}
    names, unset, rules = [], [], {}
    for name in dir(layer):
        if name.startswith("_") or name in bookkeeping:
            continue
        held = inspect.getattr_static(layer, name, ...)
        if inspect.ismemberdescriptor(held):
            held = getattr(layer, name, None)
        if isinstance(held, int | float | str | np.generic) or (isinstance(held, property) and held.fset):
            names.append(name)
        elif held is None:
            unset.append(name)
        if isinstance(held, float | np.floating | bool | np.bool_):
            rules[name] = NUMBER if isinstance(held, float | np.floating) else FLAG
    return Route(tuple(names), partial(_set_attributes, layer), unlisted=tuple(unset), rules=rules, holder=layer)


def _set_attributes(layer: Any, values: Mapping[str, Value]) -> None:
    for name, value in values.items():
        setattr(layer, name, value)
