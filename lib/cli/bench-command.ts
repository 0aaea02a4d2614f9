// The flags of `pagewise bench`.
import { Command } from 'commander';
import type { BenchFlags, BenchOptions } from '../bench/options.js';
import { flag, integer, kvTypes, listOf } from './flags.js';

type Timer<Flags> = (options: BenchOptions, flags: Flags) => Promise<unknown>;

const timeView: Timer<BenchFlags> = async (options) => (await import('../bench/run.js')).timeView(options);

/** A checkout gives a `time` of its own, which can compare with other libraries. */
export function benchCommand<Flags extends BenchFlags>(time: Timer<Flags> = timeView): Command {
  return new Command('bench')
    .description('Times attention on this machine, beside its FMA peak and memory bandwidth.')
    .option(
      '--view <name>',
      "standard (default); types; pairs, of K and V types; shapes, of heads; long, at 8000 and 80,000 keys; bf16, which sets bf16 beside f16 on Gemma 2 2B's shape; or cores, a model of 1, 2, 16, 64 and 128 cores",
    )
    .option('--workload <names>', 'only these workloads of the view, such as prefill-2k,decode-8k')
    .option('--shape <shape>', 'in place of a view: queryHeads/kvHeads/keyDim[/valueDim]')
    .addOption(flag('--tokens <n>', 'with --shape: new tokens (default: 1)', integer(1, 2 ** 16)))
    .addOption(flag('--past <n>', 'with --shape: tokens before them (default: 4096)', integer(0, 2 ** 24)))
    .addOption(flag('--types <list>', 'KV types, or K+V pairs, such as f16,q8_0+q5_1', listOf(kvTypes)))
    .addOption(flag('--threads <n>', 'how many to use (default: the physical performance cores)', integer(1)))
    .addOption(
      flag(
        '--cores <list>',
        'model the view or shape on these numbers of cores, such as 8,32',
        listOf(integer(1, 1024)),
      ),
    )
    .option('--isa <name>', 'the instruction set (default: the best that this CPU can run)')
    .addOption(flag('--passes <n>', 'how often to time each workload', integer(1)).default(5))
    .option('--json', 'print JSON in place of a table')
    .action(async (flags: Flags) => {
      const options = (await import('../bench/options.js')).toOptions(flags);
      if (options.cores) (await import('../bench/cores.js')).modelCores(options);
      else await time(options, flags);
    });
}
