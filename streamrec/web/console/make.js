// make("p.note", { id: "x" }, "text"). The properties are optional, and `key` becomes data-key.
export function make(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    const { key, ...properties } = children.shift();
    Object.assign(made, properties);
    if (key) made.dataset.key = key;
  }
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}
