import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';

test("the README's example runs as written", () => {
  const root = new URL('..', import.meta.url);
  const [, input] = /```js\n(.*?)```/s.exec(readFileSync(new URL('README.md', root), 'utf8'));
  const env = { ...process.env, NO_COLOR: '1', FORCE_COLOR: undefined };
  const output = execFileSync(process.execPath, ['--input-type=module'], {
    input,
    cwd: root,
    env,
    encoding: 'utf8',
  });
  expect(output).toBe('cold 0\ndiverged 3\n');
});
