"""Numbers as users give them (a number, nested lists, an array) into arrays of a known shape.

Every function raises `ValueError` with a message that starts with `key`. SciPy loads only
for a matrix, because the small install of a zone controller has none.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from plant_adapters.interface import Floats

if TYPE_CHECKING:
    from scipy import sparse

MAX_SIDE = 2_000_000
LARGEST = 1e50  # so that costs, which multiply three such numbers, stay finite
_MAX_UNROUNDED = 2_000  # rows; it takes a dense eigendecomposition
_MOST_ROUNDING = 0.05  # of the largest eigenvalue: the error of two significant digits


def numbers(key: str, value: Any, *, infinite: bool = False) -> Floats:
    """A dense array of real numbers, none NaN."""
    try:
        array = value.toarray() if _is_sparse(value) else np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{key}: its rows differ in length") from error
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{key}: must hold real numbers only")
    array = np.asarray(array, np.float64)
    largest = np.abs(array).max(initial=0)
    if not largest <= (np.inf if infinite else LARGEST):
        odd = "NaN" if np.isnan(largest) else "infinity" if np.isinf(largest) else f"±{largest:g}"
        raise ValueError(f"{key}: holds {odd}, and must hold numbers within ±{LARGEST:g}")
    return array


def vector(key: str, value: Any, size: int, each: str, *, infinite: bool = False) -> Floats:
    """(size,) numbers from one number, a list, a row or a column."""
    array = numbers(key, value, infinite=infinite)
    if array.ndim > 0 and (array.size != size or array.squeeze().ndim > 1):
        raise ValueError(
            f"{key}: needs one number, or one per {each} ({size}), but has {_shape(array)}"
        )
    return np.full(size, array.ravel() if array.ndim else array)


def matrix(key: str, value: Any) -> "sparse.csr_array":
    """A matrix of any shape. A flat list is a column."""
    from scipy import sparse

    if _is_sparse(value) and value.ndim == 2:
        if max(value.shape) > MAX_SIDE:
            raise ValueError(f"{key}: is {_shape(value)}, and the limit is {MAX_SIDE:,} a side")
        found: sparse.csr_array = sparse.csr_array(value, copy=True)
        found.data = numbers(key, found.data)
        found.eliminate_zeros()
        return found
    array = numbers(key, value)
    if array.ndim > 2 or array.size == 0:
        raise ValueError(f"{key}: must be a matrix, written as a list of rows")
    return sparse.csr_array(array if array.ndim == 2 else array.reshape(-1, 1))


def square(key: str, value: Any, size: int, each: str) -> Any:
    """A (size, size) matrix, sparse if given so. A number or a flat list gives its diagonal."""
    from scipy import sparse

    found = matrix(key, value) if _is_sparse(value) else numbers(key, value)
    if found.ndim < 2:
        diagonal = vector(key, found, size, each)
        return np.diag(diagonal) if size <= 100 else sparse.diags_array(diagonal, format="csr")
    if found.shape != (size, size) and (size or found.size):
        raise ValueError(
            f"{key}: must be {size}×{size}, one row and column per {each}, but is {_shape(found)}"
        )
    return found.reshape((size, size))


def weight(key: str, value: Any, size: int, each: str) -> Floats:
    """The dense, symmetric, positive semidefinite (size, size) matrix of a quadratic cost."""
    found = square(key, value, size, each)
    found = found.toarray() if _is_sparse(found) else found
    if size == 1 and found[0, 0] >= 0:
        return np.asarray(found)  # spares thousands of agents the checks below
    tolerance = 1e-9 * np.abs(found).max(initial=0)
    if (
        np.abs(found - found.T).max(initial=0) > tolerance
        or np.linalg.eigvalsh(found).min(initial=0) < -tolerance
    ):
        return unrounded(key, found)
    return np.asarray(found)


def unrounded(key: str, given: Any) -> Floats:
    """The symmetric, positive semidefinite matrix of which `given` is a rounded copy.

    Rounding leaves a singular matrix with eigenvalues on either side of zero. Those below are
    raised to zero, if the digits that `given` shows can account for them.
    """
    refusal = ValueError(f"{key}: is not positive semidefinite")
    if given.shape[0] > _MAX_UNROUNDED:
        raise ValueError(f"{key}: is not symmetric and positive semidefinite")
    found = numbers(key, given)
    error = _rounding_error(found)
    if (np.abs(found - found.T) > error + error.T).any():
        raise ValueError(f"{key}: is not symmetric")
    found = (found + found.T) / 2
    values = np.linalg.eigvalsh(found)
    if found.diagonal().min() < 0 or values[0] < -_MOST_ROUNDING * values[-1]:
        raise refusal
    # In units of each state's own size, so that large states hide no fault among small ones.
    size = np.sqrt(found.diagonal() + error.diagonal())
    scale = np.outer(size, size)
    # By Gershgorin's theorem, no rounding lowers the matrix by more than this diagonal.
    slack = (error * (found != 0) / scale).sum(axis=1)
    if np.linalg.eigvalsh(found / scale + 0.99 * np.diag(slack))[0] < -1e-12:
        raise refusal
    values, vectors = np.linalg.eigh(found / scale)
    root = (size * found.any(axis=1))[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return np.asarray(root @ root.T)


def _rounding_error(found: Floats) -> Floats:
    """Half a unit in each entry's last place, were all shown to the same digits or decimals."""
    sizes = np.abs(found)
    with np.errstate(divide="ignore"):
        leading = 10 ** np.floor(np.log10(sizes * (1 + 1e-12)))  # 0 for a zero

    def last_place(first_place: Floats) -> Floats:
        """That of the fewest digits, from two to about a float32's, that show every entry."""
        for digits in range(2, 8):
            unit = first_place * 10.0 ** (1 - digits)
            units = sizes[sizes > 0] / unit[sizes > 0]
            if np.abs(units - units.round()).max() < 1e-6:
                break
        return unit

    by_decimals = last_place(np.full(found.shape, leading.max()))
    shows_all = np.abs(sizes / by_decimals - (sizes / by_decimals).round()).max() < 1e-6
    by_digits = last_place(np.where(sizes > 0, leading, leading[sizes > 0].min()))
    return np.asarray(np.maximum(by_digits, by_decimals * shows_all) / 2)


def rectangle(key: str, value: Any, shape: tuple[int, int], each: tuple[str, str]) -> Floats:
    """A dense matrix of this shape. A flat list or a number will do where it is unambiguous."""
    array = numbers(key, value)
    if array.ndim == 0 and array == 0:
        return np.zeros(shape)
    if array.ndim < 2 and min(shape) <= 1 and array.size == shape[0] * shape[1]:
        return array.reshape(shape)
    if array.shape != shape:
        raise ValueError(
            f"{key}: must be {shape[0]}×{shape[1]}, one row per {each[0]} and one column per"
            f" {each[1]}, but is {_shape(array)}"
        )
    return array


def limits(low_key: str, low: Any, high_key: str, high: Any, size: int, each: str) -> Floats:
    """Lower and upper limits (2, size), infinite where None."""
    lows = vector(low_key, -np.inf if low is None else low, size, each, infinite=True)
    highs = vector(high_key, np.inf if high is None else high, size, each, infinite=True)
    if (lows >= highs).any():
        raise ValueError(f"{low_key}: must be below {high_key}")
    return np.array([lows, highs])


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "toarray")


def _shape(array: Any) -> str:
    return "×".join(map(str, array.shape)) or "one number"
