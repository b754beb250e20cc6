// The page of one trace.
import {addNotice, addSection, barLine, byId, counted, element, formatCount, formatTime, isolated, linesOf, percent, plainTitleOf} from './common.js';
import {showExplanations} from './explanation.js';
import {Flame} from './flame.js';
import {heatMap} from './heat.js';
import {histogram, sparkline} from './histogram.js';
import {slowSpans} from './slowest.js';
import {Table} from './table.js';

const SCHED_HELP = {
  cpu: 'Time on a CPU, with that of the spans inside',
  runnable: 'Time waiting for a CPU',
  blocked: 'Time waiting for locks, I/O or timers',
  switches: 'How often the thread left the CPU',
};

const isAboutProbes = line => line.startsWith('Never fired: ');
const isPartial = row => row.timed < row.count;

function figureColumn(key, help, format = formatTime) {
  return {key, help, figure: row => row[key] ?? -1,
          cell: row => (key in row && (row.count || key === 'count') ? format(row[key], row) : '-')};
}

function columnsOf({rows, percentiles}) {
  const largest = rows.reduce((most, row) => Math.max(most, row.total), 1);
  const withBar = time => {
    const figure = element('span', 'share', formatTime(time));
    figure.style.setProperty('--share', percent(time / largest));
    return figure;
  };
  const schedColumn = ([key, help]) => figureColumn(
    key, help, (value, row) => `${isPartial(row) ? '\u2265' : ''}${(key === 'switches' ? formatCount : formatTime)(value)}`);
  const ifAny = (key, columns) => (rows.some(row => key in row) ? columns : []);

  return [
    figureColumn('count', 'Complete spans', formatCount),
    {...figureColumn('total', 'Time in these spans; recursion counts once', withBar),
     figure: row => row.total - (row.overhead ?? 0)},
    figureColumn('self', 'Total, less the time in the spans inside and the overhead', withBar),
    figureColumn('mean', 'Mean duration'),
    ...percentiles.map(key => figureColumn(key, `${key.slice(1)}% of the spans took no longer`)),
    figureColumn('max', 'The slowest'),
    ...ifAny('overhead', [figureColumn('overhead', 'What tracing added to the total, by estimate; sorting leaves it out')]),
    ...ifAny('cpu', Object.entries(SCHED_HELP).map(schedColumn)),
    {key: 'histogram', help: 'From the fastest span to the slowest', cell: sparkline},
  ];
}

function flagsOf(row) {
  return [row.incomplete && `+${formatCount(row.incomplete)} incomplete`, isPartial(row) && 'partial times']
    .filter(flag => flag).map(flag => element('span', 'flag', flag));
}

function waitLine(site, largest) {
  const stack = element('details', '', element('summary', '', isolated(site.where, 'code')),
                        ...site.stack.map(frame => element('div', 'code soft', isolated(frame))));
  return barLine(formatTime(site.total), site.total / largest, 'blocked',
                 `${counted(site.count, 'wait')} of at most ${formatTime(site.max)}${site.why && '; '}`,
                 isolated(site.why), stack);
}

function detailOf(row, {waits, timeAxis}) {
  const title = plainTitleOf({...row, values: ''});
  const sites = waits.filter(site => plainTitleOf(site) === title);
  const parts = [];

  if (row.location) {
    parts.push(element('p', 'soft location', 'Begins at ', isolated(row.location),
                       row.hasOtherLocations ? ', and elsewhere' : ''));
  }
  if (isPartial(row)) {
    parts.push(element('p', 'flag', `Only ${formatCount(row.timed)} of its ${counted(row.count, 'span')} have ` +
                                    'CPU, runnable and blocked time, so those sums are too low.'));
  }
  parts.push(row.count ? element('div', 'charts', histogram(row), row.heat ? heatMap(row, timeAxis) : '')
                       : element('p', '', 'None of its spans is complete, so it has no durations.'));
  if (sites.length) {
    parts.push(element('div', 'waits', element('h3', '', `Where it blocked${row.values ? ', with any value' : ''}`),
                       ...sites.map(site => waitLine(site, sites[0].total))));
  }
  if (row.count) {
    parts.push(element('div', '', element('h3', '', 'Its slowest spans'),
                       ...slowSpans(row.slowest, false, 'These are kept for the 1,000 costliest names only.')));
  }
  return parts;
}

// The lines that say what is missing from a trace, without the one that only says that something is.
export function caveatsOf({caveats, isWhole}) {
  return linesOf(caveats).slice(isWhole ? 0 : 1);
}

function showHeader(trace) {
  const elsewhere = linesOf(`${trace.caveats}\n${trace.deadlocks}`);
  const counts = linesOf(trace.totals).filter(line => !elsewhere.includes(line) && !isAboutProbes(line));

  if (trace.stopReason === 'end of file') counts.push('Read from JSON with no completion record, so any losses are unknown.');
  byId('title').replaceChildren(isolated(trace.title), ' ', element('time', 'soft', trace.date));
  byId('totals').textContent = counts.join('\n').replace('durations above', 'durations below');
  if (!trace.isWhole || trace.caveats) addNotice(trace.isWhole ? '' : 'This trace is not whole.', caveatsOf(trace));
  if (trace.deadlocks) addNotice('', linesOf(trace.deadlocks));
  if (trace.failure) addNotice('', [`This page has no explanation, heat maps or timelines, since ${trace.failure}.`]);
}

export function showTrace(trace) {
  const table = new Table({rows: trace.rows, columns: columnsOf(trace), firstKey: 'total', flagsOf,
                           detailOf: row => detailOf(row, trace)});
  const flame = new Flame('zoom', trace.frames);

  showHeader(trace);
  const pairs = showExplanations(trace);
  addSection('names', 'Spans by name', 'Click a heading to sort, or a row for its heat map and slowest spans.', table.element);
  addSection('flame', 'Flame graph', 'Width is time, over all threads. Click to zoom.',
             element('div', 'card padded', flame.element));
  addSection('slowest', 'Slowest spans', '',
             element('div', 'card padded', ...slowSpans(trace.slowest, true, 'The trace has no complete span.')));
  if (trace.stalls.length) {
    addSection('stalls', 'Why threads had no CPU', 'For 1 ms or longer.', element('div', 'card padded', ...trace.stalls.map(
      ({total, why}) => barLine(formatTime(total), total / trace.stalls[0].total, 'runnable', isolated(why)))));
  }
  document.querySelector('main').append(element('p', 'aside', isolated(linesOf(trace.totals).find(isAboutProbes) ?? '')));
  return {table, flames: [flame, ...pairs]};
}
