// Run in a project that has installed pagewise.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';

const flags = '--model HuggingFaceTB/SmolLM2-135M-Instruct --port 0 --threads 1'.split(' ');
const server = spawn(process.execPath, ['node_modules/.bin/pagewise', 'serve', ...flags], {
  stdio: ['ignore', 'pipe', 'inherit'],
});
let answer;
try {
  for await (const line of createInterface(server.stdout)) {
    const url = /listening at (http:[^"]+)/.exec(line)?.[1];
    if (!url) continue;
    const response = await fetch(`${url}/v1/responses`, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ input: 'What is the capital of France?', temperature: 0 }),
    });
    answer = (await response.json()).output[0].content[0].text;
    break;
  }
} finally {
  server.kill();
}
assert.match(answer, /Paris/);
console.log('pagewise serve works');
