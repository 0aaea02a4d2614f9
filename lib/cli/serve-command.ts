// The flags of `pagewise serve`.
import { Command } from 'commander';
import { toHost, toOrigin } from '../server/sites.js';
import { flag, integer, nonEmpty, type Reader, repeatable } from './flags.js';
import { addModelFlags } from './model-flags.js';
import type { ServeFlags } from './serve.js';

const redisUrl: Reader<string> = (name, text) => {
  // The error does not show the URL, which may hold a password.
  if (!/^rediss?:\/\/./i.test(text) || !URL.canParse(text))
    throw new RangeError(`${name} must be like redis://host:port`);
  return text;
};

export function serveCommand(): Command {
  const command = new Command('serve')
    .description("Serves a model with OpenAI's and Anthropic's APIs.")
    .addOption(flag('--host <address>', 'where to listen', nonEmpty).default('127.0.0.1'))
    .addOption(flag('--port <n>', '0 takes a free one', integer(0, 65535)).default(8080))
    .addOption(
      repeatable('--api-key <key>', 'a key that clients must send, with a cache of its own', nonEmpty).env(
        'PAGEWISE_API_KEY',
      ),
    )
    .addOption(repeatable('--allow-host <name>', "a name of this server's, if it has no key", toHost))
    .addOption(repeatable('--cors-origin <origin>', 'an origin whose pages may call this server', toOrigin))
    .addOption(flag('--max-sequences <n>', 'requests that run together', integer(1)).default(16))
    .addOption(flag('--max-queue <n>', 'requests that may wait besides', integer(0)).default(256))
    .addOption(flag('--max-body-kib <n>', 'the largest request', integer(1)).default(8192));
  return addModelFlags(command, {
    help: "a GGUF file, a Hugging Face repository as owner/name or owner/name:Q4_K_M, or an ONNX model's folder",
    usual: 'ibm-granite/granite-4.0-350m',
  })
    .optionsGroup('Reuse:')
    .option('--shift', 'reuse text that has moved within a prompt, which is approximate')
    .addOption(flag('--store-dir <folder>', 'keeps the cache across restarts', nonEmpty))
    .addOption(flag('--store-mib <n>', "that folder's size", integer(1)).default(16384))
    .addOption(
      flag('--store-url <url>', 'or a Valkey or Redis server, as redis://host:port', redisUrl).conflicts(
        'storeDir',
      ),
    )
    .action(async (flags: ServeFlags) => (await import('./serve.js')).serve(flags));
}
