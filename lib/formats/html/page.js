const linesOf = text => text.split('\n').filter(line => line);

function showTotals({totals, caveats, stopReason, isWhole}) {
  const missing = linesOf(caveats);
  const counts = linesOf(totals).filter(line => !missing.includes(line));

  if (stopReason === 'end of file') {
    counts.push('Read from JSON with no completion record, so any losses are unknown.');
  }
  byId('totals').textContent = counts.join('\n').replace('durations above', 'durations below');
  if (!isWhole) {
    // The first of the caveats says the same as this heading.
    byId('notices').append(element('p', 'notice', element('strong', '', 'This trace is not whole.'),
                                   missing.slice(1).join('\n')));
  } else if (missing.length) {
    byId('notices').append(element('p', 'notice', missing.join('\n')));
  }
}

function show(data) {
  const table = new Table(data.rows, data.percentiles);
  const flame = new Flame(data.frames);
  const search = byId('search');

  showTotals(data);
  byId('slowest').append(...slowSpans(data.slowest, true, 'The trace has no complete span.'));
  search.addEventListener('input', () => {
    table.search(search.value.toLowerCase());
    flame.search(search.value.toLowerCase());
  });
  document.addEventListener('keydown', event => {
    if (event.target === search) return;
    if (event.key === 'Escape') flame.zoom(flame.root);
    if (event.key === '/') {
      event.preventDefault();
      search.focus();
    }
  });
}

document.addEventListener('DOMContentLoaded', () => {
  try {
    show(JSON.parse(byId('data').textContent));
  } catch (error) {
    byId('notices').append(element('p', 'notice', 'This file is cut short or damaged; write it again.'));
    throw error;
  }
});
