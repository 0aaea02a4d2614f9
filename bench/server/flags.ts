// The flags of compare.ts. README.md describes them.
import { basename } from 'node:path';
import { parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import { capabilities } from '../../lib/index.js';
import { count, counts, text } from '../flags.js';

const { values } = parseArgs({
  options: {
    model: { type: 'string' },
    name: { type: 'string' },
    'llama-server': { type: 'string' },
    clients: text('1,8'),
    tokens: text('8000'),
    system: text('6000'),
    turns: text('20'),
    reply: text('24'),
    threads: text(String(capabilities().cores)),
    llama: { type: 'string', multiple: true, default: ['-fa on', '-fa off'] },
    unaided: { type: 'boolean', default: false },
    parity: { type: 'boolean', default: false },
  },
});

export const flags = {
  model: check.string('--model', values.model),
  name: values.name ?? basename(values.model ?? ''),
  llamaServer: check.string('--llama-server', values['llama-server']),
  clients: counts('--clients', values.clients),
  tokens: count('--tokens', values.tokens),
  system: count('--system', values.system),
  turns: count('--turns', values.turns),
  reply: count('--reply', values.reply),
  threads: count('--threads', values.threads),
  llama: values.llama,
  unaided: values.unaided,
  parity: values.parity,
};
