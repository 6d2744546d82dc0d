import pytest

from envbuild import InputError
from envbuild.catalog import Base, load_catalog


@pytest.fixture
def with_site_table(write):
    return lambda name, text: load_catalog(write(f"rows/{name}.csv", text).parent)


@pytest.mark.parametrize(
    "text",
    [
        "name,capability\nZ900,9.0\n",
        "# ours; not NVIDIA's; see the wiki; ask Ann\nname,capability\nZ900,9.0\n",
        "name,capability\nZ900,9.0\nTotal,1\n",
        "sep=;\nName;Capability;Notes\nZ900;9.0;new, in rack 4\n;;\n",
        "name\tcapability\r\nZ900\t9.0\r\n".encode("utf-16"),
    ],
    ids=["plain", "a comment with semicolons", "a total", "semicolons", "tabs in UTF-16"],
)
def test_a_site_adds_a_row_however_its_table_was_saved(with_site_table, text):
    assert with_site_table("gpus", text).gpus == {**load_catalog().gpus, "Z900": "9.0"}


def test_a_site_corrects_one_cell_and_keeps_the_others(with_site_table):
    driver = with_site_table("drivers", "cuda,full,minimum\n11.1,999.1,\n").drivers["11.1"]
    assert (driver.full, driver.minimum) == ("999.1", "450.80.02")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,speed\n", "gpus.csv:1: unknown column `speed`"),
        ("# ours\nname,capability\nZ900,fast\n", "gpus.csv:3: 'fast' does not fit the column `capability`"),
        ("name,capability\nZ900,9,0\n", "gpus.csv:2: the row has more cells"),
    ],
)
def test_a_wrong_table_is_refused_at_its_line(with_site_table, text, cause):
    with pytest.raises(InputError, match=cause):
        with_site_table("gpus", text)


@pytest.mark.parametrize(
    ("flavor", "tag"), [("cudnn-devel", "nvidia/cuda:12.1.1-cudnn8-devel-ubuntu22.04"), ("runtime", None)]
)
def test_a_flavor_is_spelled_as_nvidia_spells_it(flavor, tag):
    assert Base("12.1.1", "ubuntu22.04", ("base", "cudnn8-devel"), "listed").tag(flavor) == tag
