"""Parts of the released planner. `auto` no longer uses them; they stay for programs that import them."""
