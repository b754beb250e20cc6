// The page of `tracebpf diff`.
import {addNotice, addSection, barLine, byId, element, formatCount, formatShare, formatTime, isolated, linesOf, plainTitleOf} from './common.js';
import {Flame, pairFrames} from './flame.js';
import {histogram} from './histogram.js';
import {Table} from './table.js';
import {caveatsOf} from './trace.js';

const SIDES = {before: 'Before', after: 'After'};
const MAX_FINDINGS = 20;

const formatEffect = effect => `${effect < 0 ? '-' : '+'}${formatTime(Math.abs(effect))}`;
const directionOf = change => (change.effect > 0 ? 'slower' : 'faster');

function formatGrowth(before, after) {
  const ratio = Math.max(after, 1) / Math.max(before, 1);
  return ratio >= 10.995 ? `x${ratio.toFixed(0)}` : `${ratio < 1 ? '-' : '+'}${formatShare(Math.abs(ratio - 1))}`;
}

// It shows the figure after the change, and how that has grown.
function growthColumn(key, help, format = formatTime) {
  const figureOf = change => (change.after ?? change.before)[key];
  const hasGrowth = change => 'effect' in change && [change.before, change.after].every(row => row && row[key] !== null);
  return {key, help, figure: change => figureOf(change) ?? -1,
          cell: change => element('span', '', format(figureOf(change)), ' ', element(
            'span', 'growth soft', hasGrowth(change) ? formatGrowth(change.before[key], change.after[key]) : ''))};
}

function changeColumns(percentiles) {
  return [
    growthColumn('count', 'Complete spans', formatCount),
    growthColumn('mean', 'Mean duration'),
    ...percentiles.map(key => growthColumn(key, `${key.slice(1)}% of the spans took no longer`)),
    {key: 'effect', help: 'Time gained or lost, over all of its spans', figure: change => Math.abs(change.effect ?? 0),
     cell: change => ('effect' in change ? formatEffect(change.effect) : '')},
    {key: 'verdict', help: 'Whether the change is more than noise', figure: change => -change.rank,
     cell: change => element('span', change.finding ? `verdict ${directionOf(change)}` : 'soft', change.verdict)},
  ];
}

function changeDetail(change) {
  const sides = Object.keys(SIDES).filter(side => change[side]);
  const range = {min: Math.min(...sides.map(side => change[side].min)), max: Math.max(...sides.map(side => change[side].max))};
  return [element('p', '', isolated(change.finding ?? change.doubt ?? '')),
          ...sides.map(side => histogram(change[side], `${SIDES[side]}: durations`, range))];
}

// Gives each change its row in each trace.
function joinRows(comparison) {
  const changes = comparison.changes.map((change, rank) => ({...change, rank}));
  for (const side of Object.keys(SIDES)) {
    const rows = new Map(comparison[side].trace.rows.filter(row => row.count).map(row => [plainTitleOf(row), row]));
    for (const change of changes) change[side] = rows.get(plainTitleOf(change));
  }
  return changes.filter(change => change.before || change.after);
}

function showSides(comparison) {
  byId('title').replaceChildren(isolated(comparison.after.file), ' against ', isolated(comparison.before.file));
  for (const [side, label] of Object.entries(SIDES)) {
    const {file, trace} = comparison[side];
    const [counts] = linesOf(trace.totals);
    byId('totals').append(`${label}: `, isolated(trace.title), `${trace.date && ', '}${trace.date}. ${counts}\n`);
    if (!trace.isWhole) addNotice(`${file} is not whole.`, caveatsOf(trace));
  }
  for (const line of linesOf(comparison.notices)) addNotice('', [line.replace(/^the /, 'The ')]);
}

export function showComparison(comparison) {
  const {before, after} = comparison;
  const changes = joinRows(comparison);
  const findings = changes.filter(change => change.finding).slice(0, MAX_FINDINGS);
  const largest = Math.max(1, ...findings.map(change => Math.abs(change.effect)));
  const findingLine = change => barLine(formatEffect(change.effect), Math.abs(change.effect) / largest,
                                        directionOf(change), isolated(change.finding));
  const table = new Table({rows: changes, columns: changeColumns(after.trace.percentiles), firstKey: 'verdict',
                           flagsOf: () => [], detailOf: changeDetail});
  const flame = new Flame('zoom', pairFrames(before.trace.frames, after.trace.frames), Object.values(SIDES));

  showSides(comparison);
  addSection('changes', 'What changed', 'A bar is the time gained or lost, over all spans of a name.',
             element('div', 'card padded', element('h3', 'headline', comparison.verdicts), ...findings.map(findingLine)));
  addSection('names', 'Spans by name', 'Figures are those after the change. Click a row for both histograms.', table.element);
  addSection('flame', 'Flame graphs', 'Width is time, over all threads, on one scale. Click to zoom.',
             element('div', 'card padded', flame.element));
  return {table, flames: [flame]};
}
