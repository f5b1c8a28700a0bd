"use strict";
// Making elements. Names and messages only ever become text nodes.

const byId = (id) => document.getElementById(id);
const when = (seconds) => new Date(seconds * 1000).toLocaleString();

// An override of the direction in a name would mirror the rest of our sentence, so it is spelt out.
function withoutOverride(child) {
  return typeof child === "string" ? child.replaceAll("\u202e", "\\u202e") : child;
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat().filter(Boolean).map(withoutOverride));
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function titled(title, ...content) {
  return element("div", "", element("h3", "", title), ...content);
}

// A table that is too wide scrolls by itself, and not with the page.
function tableOf(name, [names, ...rows]) {
  const cell = (tag, text, column) => {
    const node = element(tag, "", text);
    node.dataset.column = names[column];
    return node;
  };
  const row = (tag, texts) => element("tr", "", texts.map((text, at) => cell(tag, text, at)));
  const table = element("table", name, row("th", names), rows.map((each) => row("td", each)));
  return element("div", "scrolls", table);
}

// A page that CI serves over plain HTTP has no navigator.clipboard, so this copies a selection.
function copyButton(label, text) {
  const button = element("button", "copy", label);
  const result = element("span", "tag faint copied");
  result.role = "status";
  button.onclick = () => {
    const holder = Object.assign(element("textarea", "unseen"), { value: text, readOnly: true });
    button.after(holder);
    holder.select();
    result.textContent = document.execCommand("copy") ? "Copied" : "Select the text to copy it";
    holder.remove();
    button.focus();
  };
  button.onblur = () => result.replaceChildren();
  return element("p", "", button, result);
}
