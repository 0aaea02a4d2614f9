// The flags of compare.ts. README.md describes them.
import { parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import { capabilities } from '../../lib/index.js';

const text = (fallback: string) => ({ type: 'string', default: fallback }) as const;

const { values } = parseArgs({
  options: {
    model: { type: 'string' },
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

const count = (name: 'clients' | 'tokens' | 'system' | 'turns' | 'reply' | 'threads', value = values[name]) =>
  check.integer(`--${name}`, Number(value), 1);

export const flags = {
  model: check.string('--model', values.model),
  llamaServer: check.string('--llama-server', values['llama-server']),
  clients: values.clients.split(',').map((value) => count('clients', value)),
  tokens: count('tokens'),
  system: count('system'),
  turns: count('turns'),
  reply: count('reply'),
  threads: count('threads'),
  llama: values.llama,
  unaided: values.unaided,
  parity: values.parity,
};
