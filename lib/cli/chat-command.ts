// The flags of `pagewise chat`.
import { Command } from 'commander';
import type { ChatFlags } from './chat.js';
import { flag, integer } from './flags.js';
import { addModelFlags } from './model-flags.js';

const DEMO = ['What is the capital of France?', 'And of Italy?', 'Name one famous building there.'];

export function chatCommand(): Command {
  const command = new Command('chat')
    .description('Chats with a GGUF model in the terminal.')
    .argument('[message...]', 'each is one turn; with none, each line that you type is one')
    .option('--demo', 'hold a short sample conversation, at temperature 0')
    .option('--system <text>', 'a system message')
    .addOption(flag('--max-tokens <n>', 'the longest reply', integer(1)).default(1024));
  return addModelFlags(command, {
    help: 'a GGUF file, or a Hugging Face repository as owner/name or owner/name:Q4_K_M',
    usual: 'HuggingFaceTB/SmolLM2-135M-Instruct',
  }).action(async (messages: string[], { demo, ...flags }: ChatFlags & { demo?: true }) => {
    const { chat } = await import('./chat.js');
    await (demo ? chat([...DEMO, ...messages], { temperature: 0, ...flags }) : chat(messages, flags));
  });
}
