// The forward pass of Llama and its relatives in float64, on weights as transformers lays them out.
import type { checkpoint } from './checkpoint.js';

type Vector = number[];

const dot = (a: Vector, b: ArrayLike<number>) => a.reduce((sum, x, i) => sum + x * b[i], 0);
const times = (a: Vector, factor = 1) => a.map((x) => x * factor);

/** The last token's logits. Pair `i` of a head turns `slowdowns[i]` times more slowly than plain RoPE's. */
export function referenceLogits(
  { config, weights }: ReturnType<typeof checkpoint>,
  tokens: number[],
  slowdowns: number[] = [],
): Vector {
  const { head_dim: dim, hidden_size: width } = config;
  const { attention_multiplier: scale = 1 / Math.sqrt(dim), logits_scaling: divisor = 1 } = config;
  const plus = (a: Vector, b: Vector) => times(b, config.residual_multiplier).map((x, i) => a[i] + x);
  const linear = (name: string, x: Vector) => {
    const { shape, values } = weights.get(`${name}.weight`);
    const bias = weights.get(`${name}.bias`)?.values;
    return Array.from(
      { length: shape[0] },
      (_, row) => dot(x, values.subarray(row * x.length)) + (bias?.[row] ?? 0),
    );
  };
  const norm = (name: string, x: Vector) => {
    const rms = Math.sqrt(dot(x, x) / width + config.rms_norm_eps);
    return x.map((value, i) => (value / rms) * weights.get(`${name}.weight`).values[i]);
  };
  const rotate = (x: Vector, position: number) =>
    x.map((value, i) => {
      const pair = i % (dim / 2);
      const angle = (position * config.rope_theta ** ((-2 * pair) / dim)) / (slowdowns[pair] ?? 1);
      return (
        value * Math.cos(angle) + (i % dim < dim / 2 ? -x[i + dim / 2] : x[i - dim / 2]) * Math.sin(angle)
      );
    });
  const attend = (q: Vector, keys: Vector[], values: Vector[]) =>
    Array.from({ length: config.num_attention_heads }, (_, head) => {
      const from = Math.floor((head * config.num_key_value_heads) / config.num_attention_heads) * dim;
      const query = q.slice(head * dim, (head + 1) * dim);
      const shares = keys.map((key) => Math.exp(dot(query, key.slice(from)) * scale));
      const total = shares.reduce((a, b) => a + b);
      return query.map(
        (_, i) =>
          dot(
            shares,
            values.map((value) => value[from + i]),
          ) / total,
      );
    }).flat();

  const gate = (gates: Vector, up: Vector) => gates.map((x, i) => (x / (1 + Math.exp(-x))) * up[i]);
  const mlp = (at: string, x: Vector) => {
    const inner = config.shared_intermediate_size;
    if (!inner)
      return linear(
        `${at}.mlp.down_proj`,
        gate(linear(`${at}.mlp.gate_proj`, x), linear(`${at}.mlp.up_proj`, x)),
      );
    const both = linear(`${at}.shared_mlp.input_linear`, x);
    return linear(`${at}.shared_mlp.output_linear`, gate(both.slice(0, inner), both.slice(inner)));
  };

  const embeddings = weights.get('model.embed_tokens.weight').values;
  let states = tokens.map((token) =>
    times([...embeddings.subarray(token * width, (token + 1) * width)], config.embedding_multiplier),
  );
  for (let layer = 0; layer < config.num_hidden_layers; layer++) {
    const at = `model.layers.${layer}`;
    const project = (x: string) =>
      states.map((state) => linear(`${at}.self_attn.${x}_proj`, norm(`${at}.input_layernorm`, state)));
    const place = config.no_rope_layers?.[layer] === 0 ? (x: Vector) => x : rotate;
    const [q, k, v] = [project('q').map(place), project('k').map(place), project('v')];
    states = states.map((state, i) => {
      const attended = plus(
        state,
        linear(`${at}.self_attn.o_proj`, attend(q[i], k.slice(0, i + 1), v.slice(0, i + 1))),
      );
      return plus(attended, mlp(at, norm(`${at}.post_attention_layernorm`, attended)));
    });
  }
  const head = config.tie_word_embeddings ? 'model.embed_tokens' : 'lm_head';
  return times(linear(head, norm('model.norm', states.at(-1))), 1 / divisor);
}
