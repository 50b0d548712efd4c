// Cards. An article's fields only ever become text nodes, or addresses that are http(s).

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function webAddress(address) {
  try {
    const url = new URL(address, document.baseURI);
    return address && /^https?:$/.test(url.protocol) ? url.href : null;
  } catch {
    return null;
  }
}

function defaultTemplate() {
  const image = element("img", { className: "streamrec-image", loading: "lazy" });
  const title = element("span", { className: "streamrec-title" });
  [image.dataset.field, title.dataset.field] = ["image_url", "title"];
  return element("a", { className: "streamrec-link" }, image, title);
}

function fillField(part, value) {
  if (part.localName === "img") value = webAddress(value);
  if (!value) part.remove();
  else if (part.localName === "img") Object.assign(part, { alt: part.alt, onerror: () => part.remove(), src: value });
  else if (part.localName !== "time") Object.assign(part, { textContent: value, dir: part.dir || "auto" });
  else {
    const language = document.documentElement.lang.replaceAll("_", "-") || undefined;
    part.dateTime = value;
    part.textContent = new Date(value).toLocaleString(language, { dateStyle: "medium", timeStyle: "short" });
  }
}

/** One <li> from the template. Each of its <a> that has no href leads to the article. */
export function makeCard(item, template) {
  const content = template ? document.importNode(template.content, true) : defaultTemplate();
  const card = content.firstElementChild?.localName === "li" ? content.firstElementChild : element("li", {}, content);
  card.classList.add("streamrec-item");
  card.dataset.article = item.article_id;
  for (const part of card.querySelectorAll("[data-field]")) fillField(part, item[part.dataset.field]);
  const links = [...card.querySelectorAll("a:not([href])")];
  for (const link of links) link.href = webAddress(item.url);
  return { card, links };
}
