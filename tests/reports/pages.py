"""A report page that is open in the browser."""

from selenium.webdriver import Keys

_FOCUS_IS_IN_SIGHT = """
const node = document.activeElement;
const [{ left, top }] = node.getClientRects();
return node.contains(document.elementFromPoint(left + 3, top + 3));
"""


class Page:
  def __init__(self, browser, url, width=1280, scheme="light"):
    self.browser = browser
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    browser.get("about:blank")  # Or else a URL that differs only after its # would not be loaded.
    browser.get(url)

  def find(self, selector):
    return self.browser.find_element("css selector", selector)

  def each(self, selector, expression):
    script = f"return [...document.querySelectorAll(arguments[0])].map((node) => {expression})"
    return self.browser.execute_script(script, selector)

  def texts(self, selector):
    return self.each(selector, r"node.textContent.replaceAll('\u00a0', ' ')")

  def boxes(self, selector):
    return self.each(selector, "node.getBoundingClientRect().toJSON()")

  def colours(self, selector, name):
    found = self.each(selector, f"getComputedStyle(node).{name}")
    return [tuple(map(float, colour.partition("(")[2][:-1].split(",")[:3])) for colour in found]

  def choose(self, menu, value):
    self.find(f"#{menu} option[value='{value}']").click()

  def press(self, *keys):
    self.browser.switch_to.active_element.send_keys(*keys)

  @property
  def tests(self):
    return self.texts("tr.test button")

  @property
  def width(self):
    return self.browser.execute_script("return document.documentElement.scrollWidth")

  def hidden_stops_of_tab(self):
    """Goes from the last stop to the search by Shift+Tab, and lists those that are out of sight."""
    self.browser.execute_script(
      "[...document.querySelectorAll('main :is(a, button)')].at(-1).focus()"
    )
    hidden = []
    for _ in range(200):
      self.press(Keys.SHIFT, Keys.TAB)
      if self.texts("#search:focus"):
        return hidden
      if not self.browser.execute_script(_FOCUS_IS_IN_SIGHT):
        hidden += self.texts(":focus")
    raise AssertionError("Shift+Tab never reaches the search.")
