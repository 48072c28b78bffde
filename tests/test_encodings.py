"""Small text files are read in the right encoding without being told it."""

import pytest

from homm.files.reading import read_table

WESTERN = [
    "Genève, Lausanne, Basel, Bern",
    "Zürich, Genève, Neuchâtel, Lugano",
    "Tromsø, Bodø, Oslo, Bergen",
    "Umeå, Malmö, Lund, Uppsala",
    "São Paulo, Belém, Maceió, Recife",
    "Raúl Blázquez, Andrés Morán, Ana Ruiz",
    "Crème brûlée, Apple pie, Cheesecake",
]
OTHERS = [
    ("cp1250", "Plzeň, České Budějovice, Přerov, Brno"),
    ("cp1250", "Łódź, Gdańsk, Wrocław, Kraków"),
    ("cp1251", "Москва, Казань, Самара"),
    ("cp1253", "Αθήνα, Θεσσαλονίκη, Πάτρα"),
    ("cp1254", "İstanbul, Şanlıurfa, Muğla, Diyarbakır"),
    ("cp1258", "Hà Nô\u0323i, Đà Nă\u0303ng, Câ\u0300n Thơ, Huê\u0301"),
    ("gbk", "上海, 北京, 广州, 深圳"),
    ("cp932", "東京, 大阪, サッポロ, 名古屋"),
    ("cp949", "서울, 부산, 대구, 인천"),
    ("big5", "台北, 高雄, 台中, 新竹"),
]


def read_back(path, names, encoding, separator=",", filler=0):
    """The names, after a round trip through a table in which `filler` ASCII rows come before them."""
    rows = [("shop", "day", "hour", "visitors"), *[("Depot", "weekday", 8, 1)] * filler]
    rows += [(name, day, hour, 1.5 * hour) for name in names for day in ("weekday", "weekend") for hour in (8, 9)]
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows), encoding=encoding)
    return read_table(path, ["shop"]).text("shop")[filler:].unique().tolist()


@pytest.mark.parametrize("separator", ",|")
@pytest.mark.parametrize(("encoding", "names"), [*(("cp1252", names) for names in WESTERN), *OTHERS])
def test_code_pages(encoding, names, separator, tmp_path):
    assert read_back(tmp_path / "t.csv", names.split(", "), encoding, separator) == names.split(", ")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("names", ["≥65, 20°C, €5", "Øster, Gießen, 上海, 😀", "OTTO Köln", "plain"])
def test_unicode(encoding, names, tmp_path):
    assert read_back(tmp_path / "t.csv", names.split(", "), encoding) == names.split(", ")


@pytest.mark.parametrize(("encoding", "name"), [("utf-8", "≥65"), ("utf-16", "≥65"), ("cp1252", "Genève")])
def test_the_only_accent_may_come_late(encoding, name, tmp_path):
    assert read_back(tmp_path / "t.csv", [name], encoding, filler=20_000) == [name]


def test_a_header_is_not_taken_for_a_binary_signature(tmp_path):
    (tmp_path / "t.csv").write_text("%PDF-µ,y\n5,1\n", encoding="utf-8")
    assert read_table(tmp_path / "t.csv", ["%PDF-µ"]).text("%PDF-µ")[0] == "5"
