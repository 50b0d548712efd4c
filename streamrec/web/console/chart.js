// A chart of lines over time, drawn at the size of its box.

import { empty, make } from "./parts.js";

const TIME_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= least);
}

/** `label` writes a value on the scale, whose top is at `least`. Give the result's `show` its lines. */
export function chart(description, { label, least, none }) {
  const box = make("div.chart", { role: "img", ariaLabel: description });
  let shown = { times: [], lines: [] };
  const draw = () => box.clientWidth && box.replaceChildren(drawing(box, shown, label, least) ?? empty(none));
  new ResizeObserver(draw).observe(box);
  // Each line has a `colour`, and `values` with null where there is none.
  return Object.assign(box, { show: (times, lines) => draw((shown = { times, lines })) });
}

function drawing(box, { times, lines }, label, least) {
  const values = lines.flatMap((line) => line.values).filter((value) => value !== null);
  if (!values.length) return null;
  const em = parseFloat(getComputedStyle(box).fontSize);
  const [left, right, top, bottom] = [3.2 * em, box.clientWidth - 0.3 * em, 0.6 * em, box.clientHeight - 1.4 * em];
  const highest = Math.max(least, ...values);
  const step = roundStep(highest / 4);
  const steps = Math.ceil(highest / step);
  const [end, span] = [times.at(-1), Math.max(times.at(-1) - times[0], 30)];
  const x = (time) => right - ((right - left) * (end - time)) / span;
  const y = (value) => bottom - ((bottom - top) * value) / (steps * step);

  const svg = shape("svg", { "aria-hidden": true });
  for (let tick = 0; tick <= steps; tick++) {
    const level = y(tick * step);
    svg.append(shape("line", { x1: left, x2: right, y1: level, y2: level }),
      shape("text", { x: left - em / 2, y: level + em / 4, "text-anchor": "end" }, label(tick * step)));
  }
  const every = TIME_STEPS.find((seconds) => (seconds / span) * (right - left) > 5 * em) ?? 86400 * Math.ceil(span / 86400 / 3);
  const zone = 60 * new Date().getTimezoneOffset();
  for (let time = Math.ceil((end - span - zone) / every) * every + zone; x(time) < right - em; time += every) {
    const date = new Date(1000 * time);
    const text = every < 86400 ? date.toTimeString().slice(0, every < 60 ? 8 : 5) : date.toLocaleDateString(undefined, { month: "short", day: "numeric" });
    svg.append(shape("text", { x: x(time), y: bottom + 1.2 * em, "text-anchor": "middle" }, text));
  }
  for (const { values, colour } of [...lines].reverse()) {
    const points = values.map((value, place) => value !== null && `${(values[place - 1] ?? null) === null ? "M" : "L"}${x(times[place]).toFixed(1)},${y(value).toFixed(1)}`);
    const last = values.findLastIndex((value) => value !== null);
    if (last >= 0) svg.append(shape("g", { class: colour }, shape("path", { d: points.filter(Boolean).join("") }), shape("circle", { cx: x(times[last]), cy: y(values[last]), r: em / 4.5 })));
  }
  return svg;
}
