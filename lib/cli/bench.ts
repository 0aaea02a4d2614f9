// `pagewise bench`.
import { modelCores } from '../bench/cores.js';
import { type BenchOptions, parseOptions, USAGE } from '../bench/options.js';
import { runCommand } from './command.js';

/** `run` does the timing: `runBench`, or the comparison with other libraries that a checkout has. */
export function benchCommand(args: string[], run: (options: BenchOptions) => Promise<void>): Promise<void> {
  return runCommand('bench', async () => {
    const options = parseOptions(args);
    if (options.help) console.log(USAGE);
    else if (options.cores) modelCores(options);
    else await run(options);
  });
}
