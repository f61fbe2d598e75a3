BEGIN TRANSACTION;
CREATE TABLE alerts (
	id TEXT NOT NULL, 
	body TEXT NOT NULL, 
	tries BIGINT NOT NULL, 
	due BIGINT, 
	PRIMARY KEY (id)
);
CREATE TABLE api_keys (
	name TEXT NOT NULL, 
	settings TEXT NOT NULL, 
	created BIGINT NOT NULL, 
	expires BIGINT, 
	revoked BIGINT, 
	revision BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "api_keys" VALUES('carol','{"budget_usd": 50.0, "budget_period": "month", "team": "search"}',1798696546377,NULL,NULL,1);
INSERT INTO "api_keys" VALUES('dave','{}',1798696549181,NULL,1798696552238,3);
CREATE TABLE cabida_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT cabida_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "cabida_version" VALUES('0011');
CREATE TABLE captures (
	id TEXT NOT NULL, 
	body BLOB NOT NULL, expires BIGINT, 
	PRIMARY KEY (id)
);
INSERT INTO "captures" VALUES('663e7ac6f07d4405f28d',X'7801AB56CA4D2D2E4E4C4F2D56B25288AE562ACACF4905B2944A8B538B9474149492F3F34A52F34A40421EA93939F94AB5B140D1DCFC94D41C905862690950080010621607',4952296541816);
INSERT INTO "captures" VALUES('663e7ad2cee3ce3a0fe6',X'7801AB56CA4D2D2E4E4C4F2D56B25288AE562ACACF4905B2944A8B538B9474149492F3F34A52F34A40421EA93939F94AB5B140D1DCFC94D41C90586269493E48195839489BAEA1522D0076A519C7',4952296554262);
INSERT INTO "captures" VALUES('663e7ad2d3e1fd77068e',X'7801EDD6B10DC0201003C05590EB4C9055A21488BCD2002FF14F85D83D2453A4B0DC582EAFF24011B3788B610FC740D32CABA19B346C0149AB4BF5778A81A100052840010A50800214A000057E2E8079AE1F5FF492FCBDF8EE8AF90082ED07FC',4952296554282);
INSERT INTO "captures" VALUES('663e7ad2d5c3d7ba895c',X'7801AB56CA4D2D2E4E4C4F2D56B25288AE562ACACF4905B2944A8B538B9474149492F3F34A52F34A4042890AA370340446436034044643603404464360888780526D2CB07ECFCD4F49CD01D7EEE9A06ABE1600D2530C4F',4952296554290);
INSERT INTO "captures" VALUES('663e7ad2e13a59faa277',X'7801AB56CA4D2D2E4E4C4F2D56B25288AE562ACACF4905B2944A8B538B9474149492F3F34A52F34A40428EE98999794AB5B140D1DCFC94D41C9058626949BE522D000E7B15F3',4952296554337);
INSERT INTO "captures" VALUES('663e7ad2e2ffcae9c673',X'78014D8E310EC3200C45AF823CF7043946D72A03216E4405181967A81077AF8DD2AA9EACF7EDA7DF21636BFEC0068B7B74604AA81B9C0D196E0E0215C12286EEE8771705C6AA3CD38EC9A8BE6AAC4488D22591779D92E75982442A16FFF6C575283ECF0356A585D5B31241364187EF3F6D2F0C535E992AB2C459B3438A598BFC9F46AD7968E561B38E0FD85545C5',4952296554344);
INSERT INTO "captures" VALUES('663e7ad2eb391e6b8a4a',X'7801AB56CA4D2D2E4E4C4F2D56B25288AE562ACACF4905B2944A8B538B9474149492F3F34A52F34A404221992540B9DA58A0686E7E4A6A0E482C392335393B3545A9160056141723',4952296554378);
INSERT INTO "captures" VALUES('663e7ad327f831ffe250',X'7801A5545D93AA3810FD2B14AF3377FC4247BD4F01827C28481051D6AD2D840811080838A053F3DF373A53B5B52FFBB25054E83E8793EE53693EF91CD77510E39A9FFFF1C9574586F9397FAD71C5BFF261411B4C9B27D2DCCA074272C6FDEB5A650CFEE77DFEC93F52733E0A9A60FECCF7CE258E7F1F831A4F84D7DEECDC1BB6A20C802B8BC086A075215B15D1761762DB6A621BAA623B5D4A6DBA82F6D481095C4304374AD2EE6067070A826821C1FD22E9476A373DC12E24BAA4615D6CB1DABD7F6BDB2ED30B999EA04940C08A085D3511F0FF7BDE7B2D004802C000209681A30190B0D23B28F6A6365019086CF7D1D2B32D16FD5C50022DEB2F0E35C92E960F6E8318144319B4DAA37F857DC012CA0CD81AF3C54622D292950B1770A024E24DEF14D910D3006A5ADFE85AB475FA2790AE86FA2D8E534349C2FD0215994EC2C2708ABEB9D98F2C399DD87DA4A034D21CB7DC6C95ADB71D24BE979BA9EFF934586497708406118D04BCBBC889E62D1281E8A4343699EE79D998F8F9C5389786979713525E2AE3DE2CBD61F34EC6D77A2977ABDDA29B9EF55BB3DC0CCC9D37989DFDE15525C2CB261B5F4FC50457DDF463DD9F9D8EA397359D7CFB0301689FDEFC78F45FFE306E0C2546646724FCF6C7D64700302F3B0845077662A28BAE1D25215A91550135051AA838AAA2E4ACEEEE07D8EEE91249C93E352D984DD1D3A39C39561A677768DEE3B1959A10B9BEEAC0CC700768BBCDA2BDB72DCFFE629BFBC3A40CA8D98F76FE08ABD9242E2C98EC039568B99196969BF9C12ED7F3A0B858691904F462E497BAB2FACD31185D97F9A4ADD7EC581ED5DB8A1AFD66ED0EA2E36E68D240B8AED3313ED289452FFFF267560019AC440034C4FA03EB561EAA6E8F98C57E203BEFB7DB6038B2B2D8C95FD49B606D812DDECC0FD9BF271F475AA25D77473BA906E9E8BD5D9BBAA95B52BF57B9BD9ECF7F7DBD7EF23FE3DAE0AE6193FA5CE6BC579106734D82B913C1595473A7A27A8625C121E6086501A9B9E7FCBE1DE8817A49D0702C93D2A2A55C71E248F3C6B935E6DA0790E0ACAC5FB98046DCE34F510511091B8E16147F53E707FA8BD31AB60DC9987ACDD120C71177E08F18D76F258D0FFCDB13AF93A07C12CAA26232A461A2C7E2DA70C27CCCEAF8C539E48EEB390784DF1C183D0A338B0633DDAAC8594935C7AAC315DB4EA329FFF527BBFF0693D79671',4952296554626);
CREATE TABLE draft_images (
	draft TEXT NOT NULL, 
	position BIGINT NOT NULL, 
	image BLOB NOT NULL, 
	PRIMARY KEY (draft, position)
);
CREATE TABLE draft_revision (
	revision BIGINT NOT NULL
);
INSERT INTO "draft_revision" VALUES(5);
CREATE TABLE draft_templates (
	contract TEXT NOT NULL, 
	template TEXT NOT NULL, 
	PRIMARY KEY (contract)
);
CREATE TABLE draft_versions (
	id TEXT NOT NULL, 
	draft TEXT NOT NULL, 
	edited BOOLEAN NOT NULL, 
	outcome TEXT NOT NULL, 
	usage TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "draft_versions" VALUES('663e7ad335020aca75f9','663e7ad31f5555a5a561',0,'{"status": "valid", "stale": false, "attempts": 1, "output": {"title": "Two bees", "made": "2026-01-01"}, "errors": [], "warnings": [], "stop_reason": null, "cause": null, "first_errors": [], "contract": "rules", "version": "8400756e205e", "message": "The output meets the rules contract.", "rights": false, "product": ""}','{"request_id": "663e7ad327f831ffe250", "deployment": "large", "input_tokens": 1178, "output_tokens": 15, "cost_usd": 0.003594}');
CREATE TABLE drafts (
	id TEXT NOT NULL, 
	contract TEXT NOT NULL, 
	file TEXT NOT NULL, 
	notes TEXT NOT NULL, 
	state TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	starts BIGINT NOT NULL, 
	edited BOOLEAN NOT NULL, 
	reviewed BOOLEAN NOT NULL, 
	original TEXT, 
	problem TEXT, 
	lease TEXT, 
	lease_until BIGINT, 
	outcome TEXT, 
	usage TEXT, 
	image BLOB, facts TEXT, details TEXT, rights TEXT, picture TEXT, asked TEXT, source TEXT, prompt TEXT, sheet TEXT, stem TEXT, slug TEXT, members TEXT, approved TEXT, rewording TEXT, started BIGINT, not_before BIGINT, waits BIGINT, 
	PRIMARY KEY (id)
);
INSERT INTO "drafts" VALUES('663e7ad31f5555a5a561','listing','bees.png','Ink','done',5,1,1,1,'PNG, 8 × 10 pixels',NULL,NULL,1798696584,'{"status": "valid", "stale": false, "attempts": 1, "output": {"title": "Bees", "made": "2026-01-01"}, "errors": [], "warnings": [], "stop_reason": null, "cause": null, "first_errors": [], "contract": "rules", "version": "8400756e205e", "message": "The output meets the rules contract.", "rights": false, "product": ""}','{"request_id": "663e7ad327f831ffe250", "deployment": "large", "input_tokens": 1178, "output_tokens": 15, "cost_usd": 0.003594}',X'FFD8FFDB0043000503040404030504040405050506070C08070707070F0B0B090C110F1212110F111113161C1713141A1511111821181A1D1D1F1F1F13172224221E241C1E1F1EFFDB0043010505050706070E08080E1E1411141E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1EFFC0001108000A000803012200021101031101FFC4001F0000010501010101010100000000000000000102030405060708090A0BFFC400B5100002010303020403050504040000017D01020300041105122131410613516107227114328191A1082342B1C11552D1F02433627282090A161718191A25262728292A3435363738393A434445464748494A535455565758595A636465666768696A737475767778797A838485868788898A92939495969798999AA2A3A4A5A6A7A8A9AAB2B3B4B5B6B7B8B9BAC2C3C4C5C6C7C8C9CAD2D3D4D5D6D7D8D9DAE1E2E3E4E5E6E7E8E9EAF1F2F3F4F5F6F7F8F9FAFFC4001F0100030101010101010101010000000000000102030405060708090A0BFFC400B51100020102040403040705040400010277000102031104052131061241510761711322328108144291A1B1C109233352F0156272D10A162434E125F11718191A262728292A35363738393A434445464748494A535455565758595A636465666768696A737475767778797A82838485868788898A92939495969798999AA2A3A4A5A6A7A8A9AAB2B3B4B5B6B7B8B9BAC2C3C4C5C6C7C8C9CAD2D3D4D5D6D7D8D9DAE2E3E4E5E6E7E8E9EAF2F3F4F5F6F7F8F9FAFFDA000C03010002110311003F00F61D4FE23686350D2EF2CB5DB73A58129BE1F2E0E540401C8DBC367386F6E7A515F1CD15C2B00937EF03CD24D24E0B4FEB53FFD9','{}','{"profile": "download"}',NULL,'f762639f41caba33b4e5937c8a504e058cb2f062176e2fdc56ca76d7eac16c6f','f089d62295937bb4ea34e0a55642588056865c63160431e5cce16a3e3976de4f',NULL,NULL,NULL,'bees','bees',NULL,'e3b0c44298fc',NULL,1798696554,NULL,NULL);
CREATE TABLE key_hashes (
	hash TEXT NOT NULL, 
	name TEXT NOT NULL, 
	expires BIGINT, 
	PRIMARY KEY (hash)
);
INSERT INTO "key_hashes" VALUES('5033a9e776dccdeeca2805f0d42225aa467aa0262a91425fab827689edd51252','carol',NULL);
INSERT INTO "key_hashes" VALUES('a45c840542f85ce00cc199eb4c109ca70739c6e8e42c57ca83da407cc9751b65','dave',NULL);
CREATE TABLE lessons (
	setup TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	key_name TEXT NOT NULL, 
	request_kind TEXT NOT NULL, 
	betas TEXT NOT NULL, 
	tokens BIGINT NOT NULL, 
	at BIGINT NOT NULL, 
	request_id TEXT, 
	confirmations BIGINT, 
	listed_window BIGINT, 
	PRIMARY KEY (setup, kind, key_name, request_kind, betas)
);
CREATE TABLE provider_ids (
	id TEXT NOT NULL, 
	key_name TEXT NOT NULL, 
	PRIMARY KEY (id, key_name)
)
 WITHOUT ROWID

;
CREATE TABLE requests (
	id TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	planning_us BIGINT NOT NULL, 
	duration_ms BIGINT NOT NULL, 
	purpose TEXT NOT NULL, 
	api TEXT NOT NULL, 
	verdict TEXT NOT NULL, 
	status TEXT NOT NULL, 
	route TEXT, 
	key_name TEXT, 
	conversation TEXT, 
	parent_id TEXT, 
	tip TEXT, 
	frame TEXT, 
	response_id TEXT, 
	cause TEXT, 
	deployment TEXT, 
	setup TEXT, 
	served_model TEXT, 
	method TEXT, 
	contract TEXT, 
	contract_version TEXT, 
	streamed BOOLEAN NOT NULL, 
	rerouted BOOLEAN NOT NULL, 
	exact BOOLEAN NOT NULL, 
	calibrates BOOLEAN NOT NULL, 
	truncated BOOLEAN NOT NULL, 
	input_tokens BIGINT, 
	upper_bound BIGINT, 
	input_limit BIGINT, 
	reserved_output BIGINT, 
	margin BIGINT, 
	template_tokens BIGINT NOT NULL, 
	system_tokens BIGINT NOT NULL, 
	tools_tokens BIGINT NOT NULL, 
	history_tokens BIGINT NOT NULL, 
	tool_results_tokens BIGINT NOT NULL, 
	images_tokens BIGINT NOT NULL, 
	instruction_tokens BIGINT NOT NULL, 
	output_cap BIGINT, 
	local_tokens BIGINT, 
	local_bound BIGINT, 
	first_content_ms BIGINT, 
	reported_input BIGINT, 
	reported_output BIGINT, 
	reported_cached BIGINT, 
	cost_nanos BIGINT, 
	details TEXT NOT NULL, marks TEXT, team TEXT, user TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "requests" VALUES('663e7ac6f07d4405f28d',1798696541816,1304,5,'request','chat','admitted','answered','auto','team-a','663e7ac6f07d4405f28d',NULL,'4b757b90ae665e35','8186196aa0a8444f',NULL,NULL,'small','01d0ae7a5e5c3faf','scripted-model','template',NULL,NULL,0,0,1,0,0,31,31,900,100,0,30,0,0,0,0,0,1,NULL,31,31,NULL,NULL,NULL,NULL,35000,'{"candidates":[{"deployment":"small","cause":null,"reason":null,"remedy":null,"suggestions":[],"input_tokens":31,"exact":true,"upper_bound":31,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":231000,"warnings":[]},{"deployment":"large","cause":null,"reason":"it would cost $0.000493, against $0.000231","remedy":null,"suggestions":[],"input_tokens":31,"exact":true,"upper_bound":31,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":8900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1},"output_cap":null,"window":9000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":493000,"warnings":[]}],"attempts":[{"deployment":"small","outcome":"answered","duration_ms":2,"input_tokens":31,"output_tokens":2,"cost_nanos":35000}],"changes":["applied the route''s default temperature"],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":1}],"stop_reason":"stop","outline":{"parts":[[0,"messages[0]","user",null,1,1174587403]],"opening":1174587403,"keyed":13077573}}','1 0 4602c80b | ',NULL,NULL);
INSERT INTO "requests" VALUES('663e7ad2cee3ce3a0fe6',1798696554262,1405,12,'request','chat','admitted','answered','auto','carol','663e7ad2cee3ce3a0fe6',NULL,'f92d9418ed518721','abe83df9dda47657',NULL,NULL,'small','01d0ae7a5e5c3faf','scripted-model','template',NULL,NULL,0,0,1,0,0,31,31,900,100,0,30,0,0,0,0,0,1,NULL,31,31,NULL,NULL,NULL,NULL,35000,'{"candidates":[{"deployment":"small","cause":null,"reason":null,"remedy":null,"suggestions":[],"input_tokens":31,"exact":true,"upper_bound":31,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":231000,"warnings":[]},{"deployment":"large","cause":null,"reason":"it would cost $0.000493, against $0.000231","remedy":null,"suggestions":[],"input_tokens":31,"exact":true,"upper_bound":31,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":8900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1},"output_cap":null,"window":9000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":493000,"warnings":[]}],"attempts":[{"deployment":"small","outcome":"answered","duration_ms":9,"input_tokens":31,"output_tokens":2,"cost_nanos":35000}],"changes":["applied the route''s default temperature"],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":1}],"stop_reason":"stop","tags":["prod","search"],"outline":{"parts":[[0,"messages[0]","user",null,1,2848833492]],"opening":2848833492,"keyed":6843107}}','1 0 a9cdbfd4 | ','search','u-1');
INSERT INTO "requests" VALUES('663e7ad2d3e1fd77068e',1798696554282,1336,3,'request','chat','admitted','answered','auto','team-a','663e7ad2d3e1fd77068e',NULL,'f2271477e9bc3254','8186196aa0a8444f',NULL,NULL,'large','6ae9fb65cf0dd28c','scripted-model','template',NULL,NULL,0,1,1,0,0,1530,1530,8900,100,0,30,0,0,0,0,0,1500,NULL,1530,1530,NULL,NULL,NULL,NULL,4598000,'{"candidates":[{"deployment":"large","cause":null,"reason":null,"remedy":null,"suggestions":[],"input_tokens":1530,"exact":true,"upper_bound":1530,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1500},"input_limit":8900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1500},"output_cap":null,"window":9000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":4990000,"warnings":[]},{"deployment":"small","cause":"window","reason":"1530 tokens are 630 too many for its window of 1000, less 100 for output and a margin of 0","remedy":null,"suggestions":[],"input_tokens":1530,"exact":true,"upper_bound":1530,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1500},"input_limit":900,"reserved_output":100,"margin":0,"excess":630,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1500},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":1730000,"warnings":[]}],"attempts":[{"deployment":"large","outcome":"answered","duration_ms":1,"input_tokens":1530,"output_tokens":2,"cost_nanos":4598000}],"changes":["applied the route''s default temperature"],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":1500}],"stop_reason":"stop","outline":{"parts":[[0,"messages[0]","user",null,1500,2518317430]],"opening":2518317430,"keyed":13077573}}','1 0 961a7976 | ',NULL,NULL);
INSERT INTO "requests" VALUES('663e7ad2d5c3d7ba895c',1798696554290,38171,43,'request','chat','rejected','rejected','agent','team-a','663e7ad2d5c3d7ba895c',NULL,'427f679db503848c','8186196aa0a8444f',NULL,'instruction','small','01d0ae7a5e5c3faf',NULL,'template',NULL,NULL,0,0,1,0,0,1030,1030,900,100,0,30,0,0,0,0,0,1000,NULL,1030,1030,NULL,NULL,NULL,NULL,NULL,'{"message":"prompt is too long: 1030 tokens > 900 maximum. The request exceeds the context window by 130 tokens (small: 1030 tokens are 130 too many for its window of 1000, less 100 for output and a margin of 0). This model''s maximum context length is 1000 tokens. The largest component is instruction (1000 tokens). The largest item is messages[0], user message (1000 tokens). To save 130 tokens, shorten the latest message (messages[0]) from 1000 to 870.","candidates":[{"deployment":"small","cause":"window","reason":"1030 tokens are 130 too many for its window of 1000, less 100 for output and a margin of 0","remedy":"To save 130 tokens, shorten the latest message (messages[0]) from 1000 to 870.","suggestions":[{"kind":"shorten","text":"To save 130 tokens, shorten the latest message (messages[0]) from 1000 to 870.","tokens":130,"shorten":[{"path":"messages[0]","tokens":1000,"keep":870}],"remove":[],"remove_tools":[],"remove_media":[],"max_tokens":null,"model":null,"setting":null},{"kind":"deployment","text":"Let large take it: set the request''s model to ''large''.","tokens":0,"shorten":[],"remove":[],"remove_tools":[],"remove_media":[],"max_tokens":null,"model":"large","setting":null}],"input_tokens":1030,"exact":true,"upper_bound":1030,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1000},"input_limit":900,"reserved_output":100,"margin":0,"excess":130,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1000},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":1230000,"warnings":[]}],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":1000}],"may_fit":true,"outline":{"parts":[[0,"messages[0]","user",null,1000,3801367331]],"opening":3801367331,"keyed":13077573}}','1 0 e2944323 | ',NULL,NULL);
INSERT INTO "requests" VALUES('663e7ad2e13a59faa277',1798696554337,723,3,'request','chat','admitted','answered','auto','team-a','663e7ad2e13a59faa277',NULL,'b4ff3aa0adcc0904','8186196aa0a8444f',NULL,NULL,'large','6ae9fb65cf0dd28c','scripted-model','template',NULL,NULL,0,1,1,0,0,31,31,8900,100,0,30,0,0,0,0,0,1,NULL,31,31,NULL,NULL,NULL,NULL,101000,'{"candidates":[{"deployment":"small","cause":null,"reason":null,"remedy":null,"suggestions":[],"input_tokens":31,"exact":true,"upper_bound":31,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":231000,"warnings":[]},{"deployment":"large","cause":null,"reason":"it would cost $0.000493, against $0.000231","remedy":null,"suggestions":[],"input_tokens":31,"exact":true,"upper_bound":31,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":8900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1},"output_cap":null,"window":9000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":493000,"warnings":[]}],"attempts":[{"deployment":"small","outcome":"overload","status":503,"message":"It failed.","duration_ms":1},{"deployment":"large","outcome":"answered","input_tokens":31,"output_tokens":2,"cost_nanos":101000}],"changes":["applied the route''s default temperature"],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":1}],"stop_reason":"stop","outline":{"parts":[[0,"messages[0]","user",null,1,2130359431]],"opening":2130359431,"keyed":13077573}}','1 0 7efab487 | ',NULL,NULL);
INSERT INTO "requests" VALUES('663e7ad2e2ffcae9c673',1798696554344,4966,30,'request','chat','admitted','answered','agent','team-a','663e7ad2e2ffcae9c673',NULL,'75428c7a62d51704','1b49aff18511dc16',NULL,NULL,'small','01d0ae7a5e5c3faf','scripted-model','template',NULL,NULL,0,0,1,0,0,167,167,900,100,0,14,0,151,0,0,0,2,NULL,167,167,NULL,NULL,NULL,NULL,215000,'{"candidates":[{"deployment":"small","cause":null,"reason":null,"remedy":null,"suggestions":[],"input_tokens":167,"exact":true,"upper_bound":167,"method":"template","components":{"template":14,"system":0,"tools":151,"history":0,"tool_results":0,"images":0,"instruction":2},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"tools[0]","kind":"tool","name":"read","tokens":151},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":367000,"warnings":[]}],"attempts":[{"deployment":"small","outcome":"answered","duration_ms":1,"input_tokens":167,"output_tokens":24,"cost_nanos":215000}],"changes":["wrote the tools, their calls and their results into the prompt","recovered 1 tool call from the text","mended the call to the tool read"],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":2}],"tools":{"read":151},"called":["read"],"stop_reason":"tool_calls","may_fit":true,"outline":{"parts":[[0,"messages[0]","user",null,2,2198292387]],"opening":2198292387,"keyed":13077573},"recovered":1,"mended":1}','1 0 830747a3 | ',NULL,NULL);
INSERT INTO "requests" VALUES('663e7ad2eb391e6b8a4a',1798696554378,6072,10,'request','chat','admitted','answered','checked','team-a','663e7ad2eb391e6b8a4a',NULL,'4bbf01d09902ea19','8186196aa0a8444f',NULL,NULL,'large','6ae9fb65cf0dd28c','scripted-model','template','rules','8400756e205e',0,0,1,0,0,85,85,8900,100,0,14,70,0,0,0,0,1,NULL,85,85,NULL,NULL,NULL,NULL,922000,'{"candidates":[{"deployment":"large","cause":null,"reason":null,"remedy":null,"suggestions":[],"input_tokens":85,"exact":true,"upper_bound":85,"method":"template","components":{"template":14,"system":70,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":8900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"system","kind":"system message","name":null,"tokens":70},"output_cap":null,"window":9000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":655000,"warnings":[]}],"attempts":[{"deployment":"large","outcome":"answered","duration_ms":1,"input_tokens":85,"output_tokens":19,"cost_nanos":331000},{"deployment":"large","outcome":"answered","repair":true,"input_tokens":177,"output_tokens":15,"cost_nanos":591000}],"changes":["added the contract''s instructions","added the first answer and its faults for the repair"],"findings":[{"attempt":1,"path":"title","rule":"max_chars","severity":"error","limit":10,"measure":20}],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":1}],"stop_reason":"stop","outline":{"parts":[[0,"messages[0]","user",null,1,3645269380]],"opening":3645269380,"keyed":13077573}}','1 0 d9466584 | ',NULL,NULL);
INSERT INTO "requests" VALUES('663e7ad327f831ffe250',1798696554626,1043,3,'draft','chat','admitted','answered','large',NULL,'663e7ad327f831ffe250',NULL,'db7d93931e5da612','efee898455236d0f',NULL,NULL,'large','6ae9fb65cf0dd28c','scripted-model','template','rules','8400756e205e',0,0,0,0,0,1178,1194,8900,100,0,14,70,0,0,0,1024,70,NULL,1178,1194,NULL,NULL,NULL,NULL,3594000,'{"candidates":[{"deployment":"large","cause":null,"reason":null,"remedy":null,"suggestions":[],"input_tokens":1178,"exact":false,"upper_bound":1194,"method":"template","components":{"template":14,"system":70,"tools":0,"history":0,"tool_results":0,"images":1024,"instruction":70},"input_limit":8900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1094},"output_cap":null,"window":9000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":3934000,"warnings":["Each image, audio clip or file is allowed 1,024 tokens."]}],"attempts":[{"deployment":"large","outcome":"answered","duration_ms":1,"input_tokens":1178,"output_tokens":15,"cost_nanos":3594000}],"changes":["added the contract''s instructions"],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":1094}],"stop_reason":"stop","outline":{"parts":[[0,"messages[0]","user",null,1094,3771508204]],"opening":3771508204,"keyed":10152421}}','1 0 e0cca5ec | ',NULL,NULL);
CREATE TABLE reserves (
	id TEXT NOT NULL, 
	key_name TEXT NOT NULL, 
	deployment TEXT NOT NULL, 
	lease TEXT NOT NULL, 
	cost_nanos BIGINT NOT NULL, 
	expires BIGINT NOT NULL, team TEXT, 
	PRIMARY KEY (id)
)
 WITHOUT ROWID

;
CREATE TABLE setbacks (
	deployment TEXT NOT NULL, 
	id TEXT NOT NULL, 
	PRIMARY KEY (deployment, id)
);
INSERT INTO "setbacks" VALUES('small','663e7ad2e13a59faa277');
CREATE TABLE spend (
	kind TEXT NOT NULL, 
	period BIGINT NOT NULL, 
	key_name TEXT NOT NULL, 
	name TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cost_nanos BIGINT NOT NULL, 
	PRIMARY KEY (kind, period, key_name, name)
)
 WITHOUT ROWID

;
INSERT INTO "spend" VALUES('tag',1796083200000,'carol','',1,31,2,35000);
INSERT INTO "spend" VALUES('tag',1796083200000,'carol','prod',1,31,2,35000);
INSERT INTO "spend" VALUES('tag',1796083200000,'carol','search',1,31,2,35000);
INSERT INTO "spend" VALUES('team',1798675200000,'','search',1,31,2,35000);
INSERT INTO "spend" VALUES('user',1796083200000,'carol','u-1',1,31,2,35000);
CREATE TABLE spenders (
	process TEXT NOT NULL, 
	state TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	PRIMARY KEY (process)
);
CREATE TABLE totals (
	period BIGINT NOT NULL, 
	key_name TEXT NOT NULL, 
	deployment TEXT NOT NULL, 
	status TEXT NOT NULL, 
	cause TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	rerouted BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cost_nanos BIGINT NOT NULL, attempts BIGINT DEFAULT '0' NOT NULL, failures BIGINT DEFAULT '0' NOT NULL, recovered BIGINT DEFAULT '0' NOT NULL, mended BIGINT DEFAULT '0' NOT NULL, repaired BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (period, key_name, deployment, status, cause)
);
INSERT INTO "totals" VALUES(1798696500000,'team-a','small','answered','',2,0,198,26,250000,3,1,1,1,0);
INSERT INTO "totals" VALUES(1798696500000,'carol','small','answered','',1,0,31,2,35000,1,0,0,0,0);
INSERT INTO "totals" VALUES(1798696500000,'team-a','large','answered','',3,2,1823,38,5621000,4,0,0,0,0);
INSERT INTO "totals" VALUES(1798696500000,'team-a','small','rejected','instruction',1,0,0,0,0,0,0,0,0,0);
INSERT INTO "totals" VALUES(1798696500000,'','large','answered','',1,0,1178,15,3594000,1,0,0,0,0);
CREATE INDEX requests_by_conversation ON requests (conversation, id);
CREATE INDEX requests_by_deployment ON requests (deployment, id);
CREATE INDEX requests_by_status ON requests (status, id);
CREATE INDEX requests_by_response ON requests (response_id) WHERE response_id IS NOT NULL;
CREATE INDEX drafts_by_state ON drafts (state, id);
CREATE INDEX drafts_by_contract ON drafts (contract, id);
CREATE INDEX draft_versions_by_draft ON draft_versions (draft, id);
CREATE INDEX setbacks_by_id ON setbacks (id);
CREATE INDEX captures_by_expiry ON captures (expires);
CREATE INDEX totals_by_key ON totals (key_name, period, cost_nanos);
CREATE INDEX api_keys_by_revision ON api_keys (revision);
CREATE INDEX alerts_by_due ON alerts (due);
CREATE INDEX drafts_by_name ON drafts (contract, slug, stem);
CREATE INDEX drafts_by_wait ON drafts (state, not_before);
COMMIT;
