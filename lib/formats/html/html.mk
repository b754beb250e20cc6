# The page of the html format, as a C array.

$(BUILD)/html_page.c: $(addprefix lib/formats/html/,embed.sh page.html page.css \
		common.js histogram.js table.js flame.js slowest.js page.js)
	@mkdir -p $(@D)
	$^ >$@
