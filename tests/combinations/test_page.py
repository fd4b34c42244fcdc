from combinations.page import PAGE, render


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == render(), "run: cd tests; python -m combinations.page"
