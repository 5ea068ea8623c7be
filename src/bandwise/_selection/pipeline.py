"""The entry point of selection, which dispatches on the number of variables."""

from bandwise._data import Dataset
from bandwise._errors import get_named_option
from bandwise._kernels import Kernel
from bandwise._selection.multivariate.pipeline import select_multivariate
from bandwise._selection.result import Bandwidth, Selection
from bandwise._selection.univariate.deferred import build_deferred_bandwidth, may_be_regular
from bandwise._selection.univariate.pipeline import select_univariate
from bandwise._selection.univariate.selectors import SELECTORS
from bandwise._selection.univariate.small_sample import select_regular_sample
from bandwise._selection.univariate.stages import get_search_settings
from bandwise._selection.univariate.summary import MAX_UNSAMPLED_ROWS
from bandwise._summary.dependence import parse_dependence
from bandwise._ties import TieDiagnosis

_MATRIX_FORMS = {name: name for name in ("full", "diagonal", "scalar")}


def select_without_summary(
    dataset: Dataset,
    method: str,
    kernel: Kernel,
    matrix: str | None = None,
    dependence: str = "auto",
) -> Bandwidth:
    """Return only the bandwidth of `select_bandwidth`, which is faster for a small sample."""
    if matrix is None:
        bandwidth, ties = select_if_regular(dataset, method, kernel, dependence)
        if bandwidth:
            return bandwidth
        if ties is not None:
            mode = parse_dependence(dependence)
            return select_univariate(dataset, SELECTORS["auto"], kernel, mode, ties).bandwidth
    return select_bandwidth(dataset, method, kernel, matrix, dependence).bandwidth


def select_if_regular(
    dataset: Dataset, method: str, kernel: Kernel, dependence: str
) -> tuple[Bandwidth | None, TieDiagnosis | None]:
    """Return the bandwidth of a small, regular sample, and its tie diagnosis if one was made."""
    selector, mode = get_named_option("method", method, SELECTORS), parse_dependence(dependence)
    if not (may_be_regular(dataset, selector, mode) and dataset.row_count <= MAX_UNSAMPLED_ROWS):
        return None, None
    rows, settings = dataset.copy_rows(), get_search_settings(kernel, mode)
    result, ties = select_regular_sample(rows.read_chunk(), dataset.axes[0], settings)
    return build_deferred_bandwidth(rows, kernel, mode, result) if result else None, ties


def select_bandwidth(
    dataset: Dataset,
    method: str,
    kernel: Kernel,
    matrix: str | None = None,
    dependence: str = "auto",
) -> Selection:
    """Select a bandwidth for `dataset` with the selector named `method`."""
    selector = get_named_option("method", method, SELECTORS)
    form = None if matrix is None else get_named_option("matrix", matrix, _MATRIX_FORMS)
    mode = parse_dependence(dependence)
    if dataset.p == 1:
        return select_univariate(dataset, selector, kernel, mode)
    return select_multivariate(dataset, selector.name, kernel, form, mode)


def validate_selection_options(method: str, matrix: str | None) -> None:
    """Raise the errors of `select_bandwidth` for an unknown `method` or `matrix`."""
    get_named_option("method", method, SELECTORS)
    if matrix is not None:
        get_named_option("matrix", matrix, _MATRIX_FORMS)
