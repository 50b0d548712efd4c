// Links that the site has drawn itself. Only their text and image change, and no box does.

import { webAddress } from "./cards.js";
import { watch } from "./clicks.js";
import { box, unwatch } from "./impressions.js";
import { word } from "./settings.js";

function keepingHeight(part, change) {
  let block = part;
  while (block.parentElement && /^(inline|contents)$/.test(getComputedStyle(block).display)) block = block.parentElement;
  const height = () => block.getBoundingClientRect().height;
  const [before, inside, size] = [height(), getComputedStyle(block).height, parseFloat(getComputedStyle(part).fontSize)];
  change();
  for (let scale = 0.95; scale > 0.58 && height() > before + 0.5; scale -= 0.05) part.style.fontSize = `${scale * size}px`;
  if (height() > before + 0.5) Object.assign(block.style, { maxHeight: inside, overflow: "hidden" });
  if (height() < before - 0.5) block.style.minHeight = inside;
}

function setHeadline(link, { title, image_url: address }, isOriginal) {
  // The site's own wording of the original stays, as does a kicker or a label beside the title.
  const texts = document.createTreeWalker(link.querySelector('[data-field="title"]') ?? link, NodeFilter.SHOW_TEXT);
  let longest = texts.nextNode();
  while (texts.nextNode()) if (texts.currentNode.data.trim().length > longest.data.trim().length) longest = texts.currentNode;
  if (longest?.data.trim() && (!isOriginal || link.dataset.headline)) keepingHeight(longest.parentElement, () => (longest.data = title));
  const image = link.querySelector('img[data-field="image_url"]');
  if (!image || !webAddress(address) || (isOriginal && !link.dataset.headline) || image.src === webAddress(address)) return;
  if (image.height) Object.assign(image.style, { aspectRatio: `${image.width} / ${image.height}`, width: `${image.width}px`, maxWidth: "100%", objectFit: "cover" });
  image.closest("picture")?.querySelectorAll("source").forEach((source) => source.remove());
  Object.assign(image, { srcset: "", src: webAddress(address) });
}

export class LaidOut {
  waiting = true;
  mode = "given";

  constructor(links) {
    this.links = new Map(links.map((link) => [link, link.dataset.streamrecHeadline]));
    this.root = links[0];
    this.served = [...new Set(this.links.values())];
    this.wanted = { mode: "given", candidates: this.served };
  }

  get unchanged() {
    return [...this.links].every(([link, id]) => link.isConnected && link.dataset.streamrecHeadline === id);
  }

  show(slate, who) {
    this.waiting = false;
    for (const [link, id] of this.links) {
      const item = slate?.items.find((each) => each.article_id === id && each.headline);
      link.dataset.state = item ? "filled" : "fallback";
      if (!item) continue;
      setHeadline(link, item, item.headline === "original");
      link.dataset.headline = item.headline;
      if (word("learn") !== "false") watch({ card: link, links: [link] }, { ...who, visit_id: slate.visit_id }, id, this.served.indexOf(id) + 1);
    }
  }

  restore() {
    [...this.links.keys()].map(box).forEach(unwatch);
  }
}
