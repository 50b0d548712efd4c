// An editor's unsaved changes to a placement. They last as long as the tab.
//
// Only the differences are kept, so they still apply after a colleague has saved other changes.

import { holds, sameTarget } from "./api.js";
import { keep, kept } from "./forms.js";
import { textsOf, withTexts } from "./options.js";

export const hasDraft = (name) => Boolean(kept(`draft ${name}`));

addEventListener("beforeunload", (event) => Object.keys(sessionStorage).some((key) => key.startsWith("typed draft ")) && event.preventDefault());

export class Draft {
  /** `live` is the saved placement with its version, or null. */
  constructor(name, live) {
    const stored = kept(`draft ${name}`);
    this.name = name;
    this.version = live?.version ?? 0;
    this.begunAt = stored?.begunAt ?? this.version; // the version that the editor began from
    this.base = live?.placement ?? stored?.base ?? {}; // it outlives a colleague's deletion
    this.changes = stored?.changes ?? { texts: {}, added: [], removed: [] };
  }

  get isEmpty() {
    const { texts, added, removed, variants } = this.changes;
    return !(Object.keys(texts).length || added.length || removed.length || variants);
  }

  get texts() {
    return { ...textsOf(this.base), ...this.changes.texts };
  }

  get boosts() {
    const { added, removed } = this.changes;
    return [...(this.base.boosts ?? []).filter((each) => holds(each) && ![...added, ...removed].some((other) => sameTarget(other, each))), ...added];
  }

  /** What Save would store. It throws if a field cannot be read. */
  get placement() {
    const { boosts, changes: { texts, variants = this.base.variants } } = this;
    return { ...withTexts(this.base, texts), boosts: boosts.length ? boosts : undefined, variants };
  }

  type(values) {
    const live = textsOf(this.base);
    this.set({ texts: Object.fromEntries(Object.entries(values).filter(([name, text]) => text !== live[name])) });
  }

  /** It takes the place of any boost of the same stories. */
  addBoost(boost) {
    this.set({ added: [...this.changes.added.filter((each) => !sameTarget(boost, each)), boost] });
  }

  removeBoost(boost) {
    const { added, removed } = this.changes;
    const isLive = this.base.boosts?.some((each) => sameTarget(boost, each));
    this.set({ added: added.filter((each) => !sameTarget(boost, each)), removed: isLive ? [...removed, boost] : removed });
  }

  set(changes) {
    Object.assign(this.changes, changes);
    keep(`draft ${this.name}`, !this.isEmpty && { begunAt: this.begunAt, base: this.base, changes: this.changes });
  }

  discard() {
    keep(`draft ${this.name}`, null);
  }
}
