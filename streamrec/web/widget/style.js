// The least styling that makes cards readable.

// :where() has no specificity, so any rule of the site's wins.
const STYLE = `
  :where(.streamrec-list) { list-style: none; margin: 0; padding: 0; display: grid; gap: 1em }
  :where(.streamrec-link) { display: flex; gap: 0.75em; align-items: start }
  :where(.streamrec-image) { flex: none; width: 6em; aspect-ratio: 3 / 2; object-fit: cover }
  :where(.streamrec-item) { min-width: 0; overflow-wrap: anywhere }
  :where(.streamrec-item [data-field]) { min-width: 0 }
  :where(.streamrec-choices) { display: flex; flex-wrap: wrap; align-items: center; gap: 0.5em; margin-top: 0.3em; font-size: 0.85em }
  :where(.streamrec-choices button) { min-height: 2em; font: inherit }
  :where(.streamrec-message:empty) { position: absolute }
  :where(.streamrec-more + .streamrec-message) { margin-inline-start: 0.5em }
  :where(.streamrec-follow[aria-pressed="true"])::before { content: "✓ " }
  .streamrec-item[data-muted] > :not(.streamrec-choices), .streamrec-item[data-muted] .streamrec-follow { display: none }
  :where(.streamrec-more) { margin-top: 1em; font: inherit }`;
// A link keeps its place and is not drawn until its headline is known, for a second at most.
const WAITING_STYLE = `
  :where([data-streamrec-headline]:not([data-state])) { animation: streamrec-wait 1s }
  @keyframes streamrec-wait { from, to { visibility: hidden } }`;

// Unlike a <style>, this needs no exception in a Content-Security-Policy.
export function addStyle() {
  const sheet = new CSSStyleSheet();
  const painted = performance.getEntriesByType("paint").length; // then to hide a link would be a flicker
  sheet.replaceSync(painted ? STYLE : STYLE + WAITING_STYLE);
  document.adoptedStyleSheets = [sheet, ...document.adoptedStyleSheets];
}
