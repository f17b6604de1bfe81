import json
import socket

import pytest
import recipe_scrapers  # noqa: F401 - loaded before the fixture below disables sockets

from qdgf_jax.errors import UserError
from qdgf_jax.recipes.pages import is_pages, read_pages

TITLE = "Überbackener Käse"
STEPS = ["Käse in die Form legen.", "Bei 200 °C backen."]
ROW = {"id": "page.html", "title": TITLE, "instructions": "\n".join(STEPS), "language": "de"}
NO_RECIPE = "<html lang='en'><title>Soup week</title><h1>Ten soups we like</h1><ol><li>Leek soup</li></ol></html>"


def json_ld(charset="utf-8", lang="de-CH", **fields):
    steps = [{"@type": "HowToStep", "text": step} for step in STEPS]
    recipe = {"@context": "https://schema.org", "@type": "Recipe", "name": TITLE, "recipeInstructions": steps} | fields
    script = f'<script type="application/ld+json">{json.dumps(recipe, ensure_ascii=False)}</script>'
    return f'<html lang="{lang}"><head><meta charset="{charset}">{script}</head><body>Werbung</body></html>'


MICRODATA = f"""<html lang="de"><body><div itemscope itemtype="https://schema.org/Recipe">
<h1 itemprop="name">{TITLE}</h1>{"".join(f'<p itemprop="recipeInstructions">{step}</p>' for step in STEPS)}
</div></body></html>"""

# No structured data: only the layout of a site that recipe-scrapers knows.
SITE_LAYOUT = f"""<html lang="de"><head><link rel="canonical" href="https://healthyeating.nhlbi.nih.gov/x"></head>
<h1>{TITLE}</h1><div id="recipe_directions">{"".join(f'<div class="steptext">{step}</div>' for step in STEPS)}</div>
</html>"""


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    for name in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("reading a page must not use the network"))


def read_one(folder, html, encoding="utf-8"):
    (folder / "page.html").write_text(html, encoding)
    [row] = read_pages(folder / "page.html").to_pylist()
    return row


PAGES = {
    "json-ld": json_ld(),
    "untyped steps": json_ld(recipeInstructions={"itemListElement": [{"text": step} for step in STEPS]}),
    "microdata": MICRODATA,
    "site layout": SITE_LAYOUT,
}


@pytest.mark.parametrize("html", PAGES.values(), ids=PAGES)
def test_title_and_instructions_are_read(tmp_path, html):
    assert read_one(tmp_path, html) == ROW


@pytest.mark.parametrize(
    ("declared", "actual"),
    [("windows-1252", "cp1252"), ("utf-8", "utf-8-sig"), ("utf-8", "utf-16"), ("iso-8859-1", "utf-8")],
)
def test_encodings(tmp_path, declared, actual):
    assert read_one(tmp_path, json_ld(declared), actual) == ROW


@pytest.mark.parametrize("markup", ["<br/>", "&lt;br&gt;", r"\u003Cbr\u003E", r"<\/p><p>"])
def test_a_line_break_keeps_words_apart(tmp_path, markup):
    html = json_ld(recipeInstructions="salzen@backen").replace("salzen@", f"salzen{markup}")
    assert read_one(tmp_path, html)["instructions"] == "salzen backen"


def test_the_recipes_own_language_wins_and_none_is_invented(tmp_path):
    assert read_one(tmp_path, json_ld(lang="en", inLanguage="sv_SE"))["language"] == "sv"
    assert read_one(tmp_path, json_ld(lang=""))["language"] is None


def test_a_page_without_a_recipe_is_named_and_keeps_its_row(tmp_path, caplog):
    (tmp_path / "page_files").mkdir()
    pages = {"page.html": json_ld(), "list.HTM": NO_RECIPE, "page_files/advert.html": NO_RECIPE, "notes.txt": "-"}
    for name, html in pages.items():
        (tmp_path / name).write_text(html, "utf-8")
    assert read_pages(tmp_path).to_pylist() == [dict.fromkeys(ROW) | {"id": "list.HTM"}, ROW]
    assert "list.HTM" in caplog.text


@pytest.mark.parametrize(
    "html", [NO_RECIPE, "", json_ld(recipeInstructions=[]), json_ld()[:150], SITE_LAYOUT.replace("recipe_", "")]
)
def test_no_recipe_at_all_is_an_error(tmp_path, html):
    with pytest.raises(UserError, match=r"no recipe in .*page\.html"):
        read_one(tmp_path, html)


def test_missing_pages_are_named(tmp_path):
    with pytest.raises(UserError, match="holds no saved page"):
        read_pages(tmp_path)
    with pytest.raises(UserError, match=r"Cannot read .*gone\.html"):
        read_pages(tmp_path / "gone.html")


def test_is_pages(tmp_path):
    assert [is_pages(path) for path in (tmp_path, "a.HTML", "a.csv")] == [True, True, False]
