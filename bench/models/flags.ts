// The flags of main.ts. README.md describes them.
import { parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import { capabilities } from '../../lib/index.js';
import { choices, count, text } from '../flags.js';
import { ENGINES } from './engine.js';
import { FILE_NAMES } from './files.js';

const { values } = parseArgs({
  options: {
    'llama-bench': { type: 'string' },
    'ik-bench': { type: 'string' },
    engines: { type: 'string' },
    files: text('build-bench'),
    rows: text('short,batch,deep'),
    passes: text('2'),
    repetitions: text('2'),
    prompt: text('512'),
    reply: text('32'),
    depth: text('30000'),
    threads: text(String(capabilities().cores)),
  },
});

const given = { 'llama.cpp': values['llama-bench'], ik: values['ik-bench'] };
const usual = ENGINES.filter((engine) => engine === 'pagewise' || given[engine] !== undefined);
const engines = choices('--engines', values.engines ?? usual.join(), ENGINES);
const rows = choices('--rows', values.rows, ['short', ...FILE_NAMES, 'batch', 'deep']);

export const flags = {
  engines,
  llamaBench: engines.includes('llama.cpp') ? check.string('--llama-bench', given['llama.cpp']) : '',
  ikBench: engines.includes('ik') ? check.string('--ik-bench', given.ik) : '',
  folder: values.files,
  short: FILE_NAMES.filter((name) => rows.includes(name) || rows.includes('short')),
  batch: rows.includes('batch') && engines.includes('pagewise'),
  deep: rows.includes('deep'),
  passes: count('--passes', values.passes),
  repetitions: count('--repetitions', values.repetitions),
  prompt: check.integer('--prompt', Number(values.prompt), 2),
  reply: count('--reply', values.reply),
  depth: check.integer('--depth', Number(values.depth), 2),
  threads: count('--threads', values.threads),
};
