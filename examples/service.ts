// A service with its own users and routes, which also serves a model to them under /llm.
//
//   npx tsx examples/service.ts [MODEL] [PORT]
//   curl http://127.0.0.1:3000/llm/v1/responses -H 'authorization: Bearer ada-token' --json '{"input": "Hello"}'
import { type FastifyRequest, fastify } from 'fastify';
import { openChat } from 'pagewise/chat';
import { loadModel } from 'pagewise/gguf';
import { routes } from 'pagewise/server';

const [path = 'HuggingFaceTB/SmolLM2-135M-Instruct', port = '3000'] = process.argv.slice(2);

// Stands for your sessions, or your database.
const USERS = new Map([
  ['Bearer ada-token', 'ada'],
  ['Bearer bob-token', 'bob'],
]);

function userOf(request: FastifyRequest): string {
  const user = USERS.get(request.headers.authorization ?? '');
  if (!user) throw Object.assign(new Error('unknown token'), { statusCode: 401 });
  return user;
}

const model = await loadModel(path);
const chat = await openChat(model);

const app = fastify({ logger: true });
// Strangers are refused before their bodies are read.
app.addHook('onRequest', async (request) => void userOf(request));
app.get('/me', async (request) => ({ user: userOf(request) }));
// Each user gets a cache of their own.
app.register(routes, { prefix: '/llm', chat, scope: userOf });
// The routes leave the chat and the model open.
app.addHook('onClose', async () => {
  await chat.close();
  await model.close();
});

for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => app.close());
await app.listen({ host: '127.0.0.1', port: Number(port) });
