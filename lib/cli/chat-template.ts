// `--chat-template FILE`, for `pagewise serve` and `pagewise chat`.
import { readFile, stat } from 'node:fs/promises';

/** Real ones have tens of kilobytes. A larger file is probably the model. */
const MAX_BYTES = 2 ** 20;

async function read(path: string): Promise<string> {
  if ((await stat(path)).size > MAX_BYTES) throw new Error(`it has more than ${MAX_BYTES} bytes`);
  // This drops a byte order mark. Python's Jinja reads every kind of line break as \n.
  const template = new TextDecoder('utf-8', { fatal: true })
    .decode(await readFile(path))
    .replace(/\r\n?/g, '\n');
  if (!/\{[{%]/.test(template)) throw new Error('it has no Jinja in it');
  return template;
}

/** The template in the file, if the flag was given. */
export async function readChatTemplate(path: string | undefined): Promise<string | undefined> {
  if (path === undefined) return undefined;
  return read(path).catch((cause: Error) => {
    throw new RangeError(`--chat-template ${JSON.stringify(path)} cannot be used: ${cause.message}`, {
      cause,
    });
  });
}
