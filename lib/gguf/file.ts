// Looks at a model's files before llama.cpp does, whose errors about them do not always name the cause.
import { open } from 'node:fs/promises';
import { PagewiseError } from '../errors.js';

const MAGIC = 'GGUF';
/** How llama.cpp names the parts of a split model. */
const PART = /-\d{5}-of-(\d{5})\.gguf$/;

/** A file that cannot be opened gives Node's own error, such as `ENOENT`. */
async function checkMagic(path: string): Promise<void> {
  const refusal = (reason: string) =>
    new PagewiseError('UNSUPPORTED', `cannot run this model: ${JSON.stringify(path)} ${reason}`);
  const file = await open(path);
  try {
    if ((await file.stat()).isDirectory()) throw refusal('is a folder, not a GGUF file');
    const { buffer, bytesRead } = await file.read(Buffer.alloc(MAGIC.length));
    if (bytesRead === 0) throw refusal('is empty, not a GGUF file');
    if (buffer.toString('latin1') !== MAGIC)
      throw refusal(`is not a GGUF file: it does not start with "${MAGIC}"`);
  } finally {
    await file.close();
  }
}

/** The model's files in order, given any part of a split model. */
export async function checkModelFiles(path: string): Promise<[first: string, ...others: string[]]> {
  await checkMagic(path);
  const count = PART.exec(path)?.[1];
  if (count === undefined) return [path];
  const part = (number: number) => path.replace(PART, `-${String(number).padStart(5, '0')}-of-${count}.gguf`);
  const parts: [string, ...string[]] = [
    part(1),
    ...Array.from({ length: Number(count) - 1 }, (_, i) => part(i + 2)),
  ];
  for (const file of parts) await checkMagic(file);
  return parts;
}
