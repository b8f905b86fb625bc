// The ways in which a target can run a node, and the choice among them. Each way has an estimated
// time, and the least wins unless a tuning file names another.
#ifndef RP_TARGETS_MENU_H
#define RP_TARGETS_MENU_H

#include "compiler/targets/emit.h"

enum { RP_MOST_KNOBS = 16 };

typedef struct rp_choice {
  int16_t knobs[RP_MOST_KNOBS];
  float microseconds;
} rp_choice;

// What a family of kernels can vary. The first `major` knobs shape the work; the rest refine it.
typedef struct rp_knobs {
  int count, major;
  const char *names[RP_MOST_KNOBS];
} rp_knobs;

typedef struct rp_menu {
  const char *signature;
  const rp_knobs *knobs;
  RP_LIST(rp_choice) choices;
  const rp_choice *chosen;
  float least;
} rp_menu;

// The menu of all nodes with this signature, which spells all that the choices depend on. A new one
// has no choices yet.
rp_menu *rp_menu_for(rp_emitter *e, const char *signature, const rp_knobs *knobs);
// One with the same knobs, whose signature adds `more`.
rp_menu *rp_menu_within(rp_emitter *e, const rp_menu *menu, const char *more);
const rp_choice *rp_menu_choose(rp_emitter *e, rp_menu *menu);
// The least of its estimates, which is infinite if it has no choices.
float rp_menu_least(rp_menu *menu);
// As a tuning file spells it: "lanes=4 team=32".
const char *rp_choice_text(rp_arena *arena, const rp_knobs *knobs, const rp_choice *choice);

#endif
