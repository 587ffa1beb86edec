bashcompletiondir = $(datadir)/bash-completion/completions
zshcompletiondir = $(datadir)/zsh/site-functions

dist_pkglibexec_SCRIPTS = completion/words
nodist_bashcompletion_DATA = completion/profctl
nodist_zshcompletion_DATA = completion/_profctl
EXTRA_DIST += completion/profctl.bash.in completion/profctl.zsh.in
CLEANFILES += completion/profctl completion/_profctl

completion/profctl: completion/profctl.bash.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(FILL_IN_PATHS) $(srcdir)/completion/profctl.bash.in >$@
completion/_profctl: completion/profctl.zsh.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(FILL_IN_PATHS) $(srcdir)/completion/profctl.zsh.in >$@
