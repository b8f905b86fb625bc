#include "compiler/targets/cuda/operand.h"

rp_route rp_operand_route(rp_graph *g, const rp_operand *o) {
  if (rp_operand_has_map(g, o, NULL)) return RP_ROUTE_BULK;
  if (rp_operand_is_copy(g, o)) return RP_ROUTE_COPY;
  return rp_operand_runs_down(g, o) ? RP_ROUTE_DOWN : RP_ROUTE_ACROSS;
}

rp_operand rp_operand_in_boxes(rp_graph *g, const rp_operand *o, const rp_boxes *b) {
  rp_operand padded = *o;
  if (!b->shifted) return padded;
  rp_node *node = rp_arena_copy(g->arena, o->node, 1, sizeof *node);
  node->extents[o->rows.vars[o->rows.count - 1]] = b->shifted->pitch;
  padded.node = node;
  padded.rows.size = o->rows.size / b->shifted->width * b->shifted->pitch;
  return padded;
}

// A run of channels has panels of its own, and each comes for all of the taps before the next does.
rp_expr rp_panel_depth(rp_graph *g, const rp_operand *o, const rp_boxes *b, rp_expr panel) {
  int64_t taps = rp_max(b->taps, 1), panels = rp_ceil_div(o->run, 8 * rp_group_elements(o));
  rp_expr first = rp_with(g, RP_OP_MUL, rp_with(g, RP_OP_DIV, panel, panels * taps), taps),
          within = rp_with(g, RP_OP_MOD, rp_with(g, RP_OP_DIV, panel, taps), panels);
  return rp_add(g,
                rp_with(g, RP_OP_MUL, rp_add(g, first, rp_with(g, RP_OP_MOD, panel, taps)), o->run),
                rp_with(g, RP_OP_MUL, within, 8 * rp_group_elements(o)));
}

// The operand's own number for a group of its panels. What no run fills lies past the end.
static rp_expr print_group(rp_printer *p, const rp_operand *o, const rp_boxes *b, rp_expr group) {
  rp_graph *g = p->graph;
  int64_t each = rp_group_elements(o), run = o->run / each, end = o->length / each;
  rp_expr first =
      rp_with(g, RP_OP_DIV, rp_panel_depth(g, o, b, rp_with(g, RP_OP_DIV, group, 8)), each);
  rp_expr within = rp_with(g, RP_OP_MOD, group, 8), own = rp_add(g, first, within);
  bool filled = run % 8 == 0 || (run < 8 && run % 2 == 0);
  if (!filled)
    own = rp_select(g,
                    rp_with(g, RP_OP_LT, rp_add(g, rp_with(g, RP_OP_MOD, first, run), within), run),
                    own, rp_int(g, end));
  return rp_bind_var(p, end + !filled, rp_print(p, own));
}

void rp_print_filler(rp_printer *p, const rp_operand *o, const char *name, rp_boxes boxes,
                     int64_t groups) {
  rp_graph *g = p->graph;
  rp_operand padded = rp_operand_in_boxes(g, o, &boxes);
  int64_t rows = padded.rows.size;
  if (boxes.shifted)
    rows = rp_round_up(rows, boxes.rows) + (boxes.taps - 1) * boxes.shifted->spacing;
  rp_open(p, "auto %s = [&](int row, int group, char *to)", name);
  rp_expr batch = rp_bind_var(p, o->batch.size, "block.batch");
  rp_expr row = rp_bind_var(p, rows, "row"), group = rp_bind_var(p, groups, "group"), elements[8];
  rp_operand_group(g, &padded, batch, row, boxes.panels ? print_group(p, o, &boxes, group) : group,
                   elements);
  if (rp_group_is_copy(g, o, elements)) {
    const char *offset =
        rp_print(p, rp_with(g, RP_OP_MUL, elements[0]->args[0], 16 / rp_group_elements(o)));
    const char *gate = rp_print(p, elements[0]->args[1]);
    rp_line(p, "copy_16(to, a%u + %s, %s);",
            rp_draft_use(p->step, elements[0]->value, RP_ACCESS_READ), offset, gate);
  } else {
    rp_print_loads(p, (rp_exprs){elements, (size_t)rp_group_elements(o), 8}, RP_LOADS_ALL,
                   INT32_MAX);
    rp_line(p, "*(Words *)to = {%s};", rp_pack_text(p, o->type, elements, rp_group_elements(o)));
  }
  rp_close(p, ";");
}
