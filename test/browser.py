"""A page in the system's Chromium, which can reach no host but this one."""

import shutil
from contextlib import contextmanager

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = "<img src=x onerror=document.title='run'><!--"
"""A name that must be shown as it stands."""
_FLAGS = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
BROKEN_WORDS = """(root) => {
  const texts = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range(), broken = [];
  while (texts.nextNode())
    for (const word of texts.currentNode.data.matchAll(/[A-Za-z0-9]{2,15}/g)) {
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  return broken;
}"""
"""A script that lists the words in an element that run over more than one line."""


@contextmanager
def open_page(url, width=900, height=600):
    """On leaving, checks that the page had no script error, and asked for nothing but what is under `url`."""
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        page, asked, errors = browser.new_page(viewport={"width": width, "height": height}), [], []
        page.set_default_timeout(120_000)
        page.context.on("request", lambda request: asked.append(request.url))
        page.on("websocket", lambda socket: asked.append(socket.url.replace("ws:", "http:")))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        yield page
        browser.close()
    assert asked and not [other for other in asked if not other.startswith((url, "data:", "blob:"))]
    assert not errors
