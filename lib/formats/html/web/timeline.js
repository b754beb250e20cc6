// One instance along its critical path: its steps as bars, its states, and the culprits.
import {element, formatTime, isolated, placed, tinted} from './common.js';

const LANE_HEIGHT = 20;
const TOLD_SHARE = 0.1; // the least of the instance's time for a step to be told at once
const MAX_TOLD = 3;
const STATES = {
  c: ['cpu', 'on a CPU'],
  r: ['runnable', 'waiting for a CPU'],
  b: ['blocked', 'blocked'],
  q: ['queued', 'queued'],
  i: ['idle', 'idle'],
  u: ['unknown', 'unknown'],
};

// A note belongs to the step before it.
function withNotes(lines) {
  const steps = [];
  for (const line of lines) {
    if ('note' in line) steps.at(-1).notes.push(line.note);
    else steps.push({...line, notes: []});
  }
  return steps;
}

function lanesOf(steps, duration) {
  const lanes = element('div', 'lanes', ...steps.map(step => {
    const box = element('span', step.state === 'queued' ? 'step queued' : 'step', step.place || step.why);
    box.title = `${step.place} ${formatTime(step.duration)} ${step.why}`.trim();
    box.style.top = `${step.depth * LANE_HEIGHT}px`;
    return placed(tinted(box, step.place), step.start / duration, Math.min(step.duration, duration - step.start) / duration);
  }));
  lanes.style.height = `${LANE_HEIGHT * (1 + Math.max(-1, ...steps.map(step => step.depth)))}px`;
  return lanes;
}

// The strip is runs such as "12c80b8c": hundredths of the time, and the state that fills them.
function stripOf(strip) {
  const runs = [...strip.matchAll(/(\d+)(\D)/g)].map(([, length, letter]) => ({length, state: STATES[letter]}));
  const states = new Set(runs.map(run => run.state));
  if (states.size === 1 && states.has(STATES.u)) return [];
  const bar = element('div', 'strip', ...runs.map(({length, state: [key, words]}) => {
    const part = element('span', key);
    part.title = words;
    part.style.width = `${length}%`;
    return part;
  }));
  return [bar, element('div', 'keys', ...[...states].map(([key, words]) => element('span', `key ${key}`, words)))];
}

function stepLine(step, isIndented) {
  const words = element('span', 'words', isolated(step.place, 'place'), ' ', isolated(step.why),
                        ...step.notes.map(note => element('span', 'note', isolated(note))));
  if (isIndented) words.style.paddingLeft = `${step.depth}em`;
  return element('div', 'step-line', element('span', 'soft', `at ${formatTime(step.start)}`),
                 element('span', '', formatTime(step.duration)), words);
}

export function timeline(instance) {
  const steps = withNotes(instance.steps);
  const told = steps.filter(step => step.why && step.duration >= TOLD_SHARE * instance.duration)
    .sort((a, b) => b.duration - a.duration).slice(0, MAX_TOLD);
  const made = element('div', 'timeline', lanesOf(steps, instance.duration || 1), ...stripOf(instance.strip),
                       ...told.map(step => stepLine(step, false)));
  if (steps.length > Math.max(told.length, 1)) {
    made.append(element('details', '', element('summary', '', `All ${steps.length} steps`),
                        ...steps.map(step => stepLine(step, true))));
  }
  return made;
}
