"""The prepare stage: from a source to the datasets that the studies train on."""

from pipeline.data import builtin, derived
from pipeline.data.account import account, fates, summary_line
from pipeline.data.fitting import encoded, save_described
from pipeline.data.own import read_own
from pipeline.data.splits import split_source
from pipeline.errors import UserError
from pipeline.files import write_json
from pipeline.layout import PREPARED
from pipeline.workspace import params
from pipeline.workspace.outputs import drafting, publish


def prepare() -> None:
    settings = params.load().data
    if not settings.path and (settings.embed or settings.task not in ("auto", "classify")):
        raise UserError("data.embed and data.task are for your own data, but data.path is empty")
    source = read_own(settings) if settings.path else builtin.mnist(settings.mnist)
    splits = split_source(source, settings)
    if settings.path:
        datasets = derived.of_own(source, splits, settings)
    else:
        main, tiny = (encoded(source, splits, side) for side in (settings.longer_side, 5))
        datasets = derived.beside_mnist(main, tiny, settings.seed)
    about = account(source, splits, own=bool(settings.path), embed=str(settings.embed))
    about["datasets"] = {}

    with drafting() as draft:
        (folder := draft / PREPARED).mkdir(parents=True)
        for name, data in datasets.items():
            with (folder / f"{name}.npz").open("w+b") as file:
                about["datasets"][name] = save_described(data, file)
        write_json(folder / "about.json", about)
        fates(source, splits).to_csv(folder / "splits.csv", lineterminator="\n", errors="backslashreplace")
        publish(draft, "prepare")
    print(summary_line(about))
