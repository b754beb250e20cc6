// The state of the view, kept after the # of the address so that a link shows the same view.

const stateOfAddress = () => new URLSearchParams(location.hash.slice(1));

export const recall = key => stateOfAddress().getAll(key);

export function remember(key, values) {
  const state = stateOfAddress();
  state.delete(key);
  for (const value of values) state.append(key, value);
  // Not pushState(), or Back would have to undo every key and click before it left the page.
  history.replaceState(null, '', `#${state}`);
}
