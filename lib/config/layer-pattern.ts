// Which type each layer of a model has.
import { MAX_LAYERS, wrongValue } from '../checks.js';
import { type Fields, unsupported } from './fields.js';
import { type Family, FULL, type LayerType } from './model.js';

function listedLayerTypes(config: Fields, family: Family, count: number): LayerType[] {
  const path = config.pathOf('layer_types');
  const listed = config.strings('layer_types');
  const predictors = family.listsPredictors ? config.count('num_nextn_predict_layers', 0) : 0;
  if (listed.length !== count && listed.length !== count + predictors) {
    throw wrongValue(`${path}.length`, `num_hidden_layers (${count})`, listed.length);
  }
  return listed.slice(0, count).map((name, index) => {
    const known: LayerType[] = family.otherLayerTypes
      ? [FULL, ...family.otherLayerTypes]
      : [family.pattern(config, index)];
    const type = known.find(
      (candidate) => candidate === name || candidate === family.layerTypeAliases?.[name],
    );
    if (type) return type;
    throw unsupported(`${path}[${index}]`, name, `but this model is known only with ${known.join(' and ')}`);
  });
}

export function readLayerTypes(config: Fields, family: Family): LayerType[] {
  const count = config.count('num_hidden_layers', 1, MAX_LAYERS);
  const layerTypes = config.has('layer_types')
    ? listedLayerTypes(config, family, count)
    : Array.from({ length: count }, (_, index) => family.pattern(config, index));
  return family.endsFull ? layerTypes.with(-1, FULL) : layerTypes;
}
