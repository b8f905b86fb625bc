// Describes an operand to the copy engine: as plain boxes of a strided matrix, or as the windows of
// a convolution over pixels whose channels are contiguous. The limits are cuda.h's.
#include "compiler/targets/cuda/operand.h"

typedef struct {
  rp_tensor_map map;
  rp_value *value;
  // Where a box starts, in the node's variables: the batch's two for a tiled map, and for windows
  // the channel, x, y, image, dx and dy.
  rp_expr at[6];
  rp_windows windows;
} description;

static bool has_valid_strides(rp_tensor_map *map) {
  uint64_t size = rp_dtype_size((rp_dtype)map->type);
  for (int d = 1; d < 4; d++) {
    uint64_t below = map->dims[d - 1] * (d > 1 ? map->strides[d - 1] : size);
    if (map->dims[d] == 1) map->strides[d] = (uint64_t)rp_round_up((int64_t)below, 16);
    if (!map->strides[d] || map->strides[d] % 16 || map->strides[d] >> 40 || map->dims[d] >> 31)
      return false;
  }
  return map->offset % 16 == 0 && !(map->dims[0] >> 31);
}

static bool describe_matrix(rp_graph *g, const rp_operand *o, description *d) {
  int64_t length =
      o->packed ? o->packed->shape.dims[2].value * o->packed->shape.dims[3].value : o->depth.size;
  if (!o->packed && o->depth.count > 1 && o->length != length) return false;
  // The last loop of the batch has an axis to itself; the others must collapse into one.
  int64_t last = o->batch.count ? o->node->extents[o->batch.vars[o->batch.count - 1]] : 1;
  int64_t dims[4] = {length, o->rows.size, last, o->batch.size / last};
  rp_expr vars[4];
  for (int i = 0; i < 4; i++) vars[i] = rp_var(g, i, dims[i]);
  rp_expr batch = rp_add(g, rp_with(g, RP_OP_MUL, vars[3], last), vars[2]);
  rp_expr fetch = rp_address(g, rp_operand_element(g, o, batch, vars[1], vars[0]));
  if (fetch->op != RP_OP_FETCH || !rp_is_int(fetch->args[1], true) || fetch->args[0]->traits)
    return false;
  rp_affine offset;
  rp_affine_of(fetch->args[0], &offset);
  int64_t size = (int64_t)rp_dtype_size(o->type), stride;
  d->value = fetch->value;
  d->map.offset = (uint64_t)(offset.constant * size);
  for (int i = 0; i < 4; i++) {
    if (!rp_stride_of(fetch->args[0], i, &stride) || stride < 0 || (!i && stride != 1))
      return false;
    d->map.dims[i] = (uint64_t)dims[i];
    d->map.strides[i] = i ? (uint64_t)(stride * size) : 0;
  }
  return true;
}

// The variables of a group that are still to be matched, from the last.
typedef struct {
  const rp_group *group;
  int left;
} cursor;

// If `index` moves with the cursor's next variable, takes that and gives its term. Else zero.
static rp_expr take_term(rp_graph *g, const rp_node *node, cursor *c, rp_expr index,
                         int64_t *stride) {
  int var = c->left ? c->group->vars[c->left - 1] : -1;
  if (var < 0 || !rp_stride_of(index, var, stride) || *stride <= 0)
    return *stride = 1, rp_int(g, 0);
  c->left--;
  return rp_with(g, RP_OP_MUL, rp_var(g, var, node->extents[var]), *stride);
}

static bool describe_windows(rp_graph *g, const rp_operand *o, description *d) {
  rp_value *value = d->value = o->expr->value;
  if (o->packed || o->expr->op != RP_OP_LOAD || o->batch.count || value->shape.rank < 3 ||
      value->shape.rank > 4)
    return false;
  int axes[4] = {value->minor, -1, -1, value->minor == 0}; // Channel, x, y and image.
  for (int axis = value->shape.rank - 1, next = 1; axis > axes[3]; axis--)
    if (axis != value->minor) axes[next++] = axis;
  cursor rows = {&o->rows, o->rows.count}, depth = {&o->depth, o->depth.count};
  for (int i = 0; i < 4; i++) {
    int64_t extent = axes[i] < 0 ? 1 : value->shape.dims[axes[i]].value, stride, dilation;
    rp_expr index = axes[i] < 0 ? rp_int(g, 0) : o->expr->args[axes[i]];
    d->map.dims[i] = (uint64_t)extent;
    d->map.strides[i] =
        i && axes[i] >= 0 ? (uint64_t)rp_value_stride(value, axes[i]) * rp_dtype_size(o->type) : 0;
    rp_expr position = take_term(g, o->node, i ? &rows : &depth, index, &stride);
    d->at[i] = position;
    if (i == 0 || i == 3) {
      rp_expr first = rp_sub(g, index, position); // Of a slice, as a split of the channels is.
      if (first->op != RP_OP_CONST || stride != 1 || index->lo < 0 || index->hi >= extent)
        return false;
      d->map.dims[i] = (uint64_t)position->hi + 1;
      d->map.offset += (uint64_t)first->i * (i ? d->map.strides[i] : rp_dtype_size(o->type));
      continue;
    }
    rp_expr tap = d->at[3 + i] = take_term(g, o->node, &depth, index, &dilation);
    rp_expr corner = rp_sub(g, rp_sub(g, index, position), tap);
    if (corner->op != RP_OP_CONST || stride > 8 || tap->hi > 127) return false;
    int64_t upper = corner->i + position->hi - (extent - 1);
    if (rp_min(corner->i, upper) < -128 || rp_max(corner->i, upper) > 127) return false;
    d->map.lower[i - 1] = (int32_t)corner->i;
    d->map.upper[i - 1] = (int32_t)upper;
    d->map.element_strides[i] = (uint32_t)stride;
    d->at[i] = rp_add(g, position, corner);
    if (i == 1 && stride == 1 && tap->hi && position->hi) {
      // The padding before a row can serve as that after the row above.
      int64_t shared = rp_max(rp_min(-corner->i, upper + tap->hi), 0);
      bool shifts = upper + tap->hi <= 127 && tap->hi <= position->hi;
      d->windows = (rp_windows){.taps = shifts ? (int)(tap->hi / dilation + 1) : 0,
                                .spacing = (int)dilation,
                                .width = position->hi + 1,
                                .pitch = position->hi + 1 + rp_max(tap->hi - shared, 0)};
    }
  }
  d->map.pixels = 1;
  d->windows.mapped = true;
  d->windows.ragged = d->map.dims[0] % d->map.box[0] && (int64_t)d->map.dims[0] < o->depth.size;
  return !rows.left && !depth.left && (int64_t)d->map.dims[0] == o->run &&
         o->run % rp_group_elements(o) == 0;
}

static bool describe(rp_graph *g, const rp_operand *o, description *d) {
  const description empty = {.map = {.type = o->type,
                                     .rank = 4,
                                     .box = {128 / (uint32_t)rp_dtype_size(o->type), 1, 1, 1},
                                     .element_strides = {1, 1, 1, 1}}};
  *d = empty;
  if (!describe_matrix(g, o, d) && (*d = empty, !describe_windows(g, o, d))) return false;
  return d->value->type == o->type && has_valid_strides(&d->map);
}

bool rp_operand_has_map(rp_graph *g, const rp_operand *o, rp_windows *windows) {
  description d;
  bool mapped = describe(g, o, &d);
  if (windows) *windows = mapped ? d.windows : (rp_windows){0};
  return mapped && (windows || !d.windows.ragged);
}

void rp_print_bulk_loader(rp_printer *p, const rp_operand *o, const char *name, rp_boxes boxes) {
  rp_graph *g = p->graph;
  description d;
  describe(g, o, &d);
  rp_operand padded = rp_operand_in_boxes(g, o, &boxes);
  if (boxes.shifted) {
    boxes.rows += (d.windows.taps - 1) * d.windows.spacing;
    d.map.upper[0] += (int32_t)(d.windows.pitch - d.windows.width);
  }
  size_t map = p->step->maps.count;
  d.map.arg = rp_draft_use(p->step, d.value, RP_ACCESS_READ);
  *(d.map.pixels ? &d.map.pixels : &d.map.box[1]) = (uint32_t)boxes.rows;
  RP_PUSH(g->arena, p->step->maps, d.map);
  rp_line(p, "if (drives(block.warp)) prefetch_map(&m%zu);", map);
  rp_open(p, "auto %s = [&](int row, int panel, char *to, u64 *barrier)", name);
  rp_expr batch = rp_bind_var(p, o->batch.size, "block.batch");
  rp_expr row = rp_bind_var(p, padded.rows.size, "row"), with[RP_MAX_VARS] = {0};
  rp_expr panel =
      rp_bind_var(p, boxes.panels ? boxes.panels : rp_ceil_div(o->length, d.map.box[0]), "panel");
  rp_expr depth = boxes.panels ? rp_panel_depth(g, o, &boxes, panel)
                               : rp_with(g, RP_OP_MUL, panel, d.map.box[0]);
  rp_expr box[] = {depth, row, rp_with(g, RP_OP_MOD, batch, (int64_t)d.map.dims[2]),
                   rp_with(g, RP_OP_DIV, batch, (int64_t)d.map.dims[2])};
  rp_group_split(g, padded.node, &o->rows, row, with);
  rp_group_split(g, o->node, &o->depth, depth, with);
  rp_text at = {.arena = g->arena};
  for (int i = 0; i < (d.map.pixels ? 6 : 4); i++)
    rp_text_add(&at, ", %s", rp_print(p, d.map.pixels ? rp_substitute(g, d.at[i], with) : box[i]));
  if (rp_operand_is_weight(o))
    rp_line(p, "if (!barrier) return prefetch_box(&m%zu%s);", map, at.chars);
  rp_line(p, "load_%s(to, barrier, &m%zu%s);", d.map.pixels ? "pixels" : "box", map, at.chars);
  rp_close(p, ";");
}
